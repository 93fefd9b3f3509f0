from playwright.sync_api import expect


def test_a_refused_variable_says_why_in_sight_and_a_saved_one_can_be_edited(admin_tab):
    page = admin_tab.page
    page.goto("/settings/")
    admin_tab.fill(**{"variable-name": "1ST", "variable-value": "old"})
    admin_tab.press("Add variable")
    expect(page.get_by_text("starts with no digit")).to_be_in_viewport()

    admin_tab.fill(**{"variable-name": "FIRST"})
    admin_tab.press("Add variable")
    expect(page.get_by_text("from now on get FIRST")).to_be_in_viewport()

    admin_tab.follow("Edit FIRST")
    expect(page.locator("[name=edit-variable-value]")).to_have_value("old")
    admin_tab.fill(**{"edit-variable-value": "new"})
    admin_tab.press("Save")
    row = page.locator(".setting", has_text="FIRST")
    expect(row.locator("code")).to_have_text("new")
    row.get_by_role("button", name="Remove").click()
    expect(row).to_have_count(0)
