from playwright.sync_api import expect


def test_an_admin_imports_history_and_sets_a_budget_that_the_team_then_sees(
    tab, admin_tab, tmp_path
):
    page, history = admin_tab.page, tmp_path / "<b>old.csv"
    header, row = "Job;User;GPUs;Start;End\n", f"<i>vit;{tab.user};2;20.03.2026 10:00;20.03.2026 "
    for end, result in (("09:00", "Line 2: it ends"), ("13:30", "1 job and 7.00 GPU-hours")):
        history.write_text(header + row + end, "cp1252")
        page.goto("/settings/imports/")
        page.get_by_label("File", exact=True).set_input_files(history)
        admin_tab.press("Check the file")
        expect(page.locator("#step")).to_contain_text(result)
    expect(page.locator("#step")).to_contain_text("<i>vit")
    admin_tab.check_accessibility()
    admin_tab.press("Import 1 job")
    admin_tab.follow("See the report")
    expect(page.locator("main")).to_contain_text(tab.user)
    page.go_back()
    page.reload()
    admin_tab.press("Remove this import")
    expect(page.locator("#step")).to_contain_text("no longer count in any report")

    page.goto("/usage/limits/")
    page.get_by_label("For", exact=True).select_option(f"team {tab.team}")
    admin_tab.fill(gpus="2", monthly_gpu_hours="1500")
    admin_tab.press("Set limit")
    page.get_by_role("link", name=f"Change the limit of team {tab.team}").click()
    admin_tab.fill(gpus="")
    admin_tab.press("Set limit")
    expect(page.locator("main")).to_contain_text(f"Team {tab.team}: 1,500 GPU-hours a month.")
    admin_tab.check_accessibility()
    admin_tab.follow("Past changes")
    expect(page.locator("main")).to_contain_text("no limit → 2 GPUs at once")
    admin_tab.check_accessibility()

    tab.page.goto("/usage/")
    tab.follow(f"Team {tab.team}")
    expect(tab.page.locator(".standing")).to_contain_text("of 1,500 GPU-hours")
