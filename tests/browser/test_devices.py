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
