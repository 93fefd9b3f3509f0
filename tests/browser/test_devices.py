from playwright.sync_api import expect


def test_the_board_leads_to_a_nodes_topology_and_a_cards_charts(admin_tab):
    page = admin_tab.page
    page.goto("/devices/")
    admin_tab.check_accessibility()
    page.locator("h3 a").first.click()
    expect(page.locator("#ring circle")).to_have_count(4)
    admin_tab.check_accessibility()
    admin_tab.follow("GPU 3")
    expect(page.locator(".chart .scatterlayer .trace")).to_have_count(4)
    admin_tab.check_accessibility()


def test_the_board_s_free_cards_lead_to_a_form_that_asks_for_them(admin_tab):
    page = admin_tab.page
    page.goto("/devices/")
    page.get_by_label("free on one machine").fill("2")
    page.locator("#choices").evaluate("lists => lists.append('out of date')")
    expect(page.locator("#choices")).not_to_contain_text("out of date")
    admin_tab.press("Search")
    page.wait_for_url("**gpus=2*")
    page.get_by_role("link", name="Submit here").first.click()
    expect(page.locator("[name=gpus]")).to_have_value("2")
