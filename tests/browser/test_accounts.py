from playwright.sync_api import expect

from tests.browser.tab import PASSWORD


def double_click(tab, name):
    """Far enough apart for the first request to have left, and too close for its answer."""
    button = tab.page.get_by_role("button", name=name, exact=True)
    button.evaluate("button => { button.click(); setTimeout(() => button.click(), 50) }")


def test_double_clicks_and_reloads_make_one_link_and_one_account(admin_tab, new_tab):
    page, newcomer = admin_tab.page, new_tab()
    page.goto("/people/")
    unused = page.get_by_text("Unused link")
    before = unused.count()
    admin_tab.press("Make a link")
    link = page.locator("#secret").input_value()
    page.reload()
    expect(unused).to_have_count(before + 1)
    expect(page.locator("#secret")).to_have_count(0)

    newcomer.page.goto(link)
    newcomer.fill(username="Hasty", password1=PASSWORD, password2=PASSWORD)
    double_click(newcomer, "Create account")

    expect(newcomer.page.get_by_role("link", name="Hasty")).to_be_visible()
