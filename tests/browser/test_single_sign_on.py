from playwright.sync_api import expect

from tests.openid_provider import CLIENT_ID, CLIENT_SECRET, OpenIdProvider
from tests.running_portal import ForkedPortal


def test_a_person_signs_in_at_the_provider_and_arrives_in_their_team(chromium, tmp_path):
    portal = ForkedPortal(tmp_path)
    with OpenIdProvider(tmp_path, portal.url, claims_in_id_token=True) as provider:
        provider.set_person("7", preferred_username="ada", groups=["ml-vision-leads"])
        portal.variables |= {
            "GPUYARD_OIDC_ISSUER": provider.issuer,
            "GPUYARD_OIDC_CLIENT_ID": CLIENT_ID,
            "GPUYARD_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "GPUYARD_OIDC_SCOPES": "profile groups",
            "GPUYARD_OIDC_TEAMS": "ml-vision=vision; ml-vision-leads=vision:lead",
        }
        with portal, chromium.new_page() as page:
            page.goto(f"{portal.url}/account/")
            page.get_by_role("button", name="Continue with single sign-on").click()
            page.locator("[name=subject]").fill("7")
            page.get_by_role("button", name="Go on").click()
            expect(page.locator(".page-head")).to_contain_text("Lead of vision.")
            assert page.url == f"{portal.url}/account/"
