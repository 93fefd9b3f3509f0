from devices.models import Device
from jobs.models import AuditEntry, Team
from portal.accounts.services import add_user, invite


def logged(kind):
    return [(e.by, e.text) for e in AuditEntry.objects.filter(kind=kind).order_by("id")]


def test_changes_of_role_are_logged_however_they_are_made(client, admin, lead):
    team = Team.objects.get(name="vision")
    account = {"username": "new", "password1": "two-spirals", "password2": "two-spirals"}
    client.post(invite(team=team, created_by=lead), account)
    for _ in range(2):
        user = add_user("new", team="vision", is_lead=True, is_admin=False)
    client.force_login(admin)
    client.post(f"/people/{user.pk}/", {"save": "", "is_superuser": "on"})

    assert logged("role") == [
        ("lead", "no account → member of vision"),
        ("(command line)", "member of vision → lead of vision"),
        ("admin", "lead of vision → admin, deactivated"),
    ]


def test_drains_are_logged_from_the_page_and_the_api_and_outlast_the_card(machine, client, admin):
    device = Device.objects.first()
    client.force_login(admin)
    client.post(device.get_absolute_url(), {"action": "drain", "reason": "fan"})
    for _ in range(2):
        client.post(f"/api/v1/devices/{device.pk}/restore/")
    device.delete()

    assert logged("drain") == [
        ("admin", "in use → drained (fan)"),
        ("admin", "drained (fan) → in use"),
    ]


def test_only_admins_read_the_log_and_its_text_is_no_formula(client, admin, lead):
    add_user("@sum", team=None, is_lead=False, is_admin=False)
    client.force_login(lead)
    assert {client.get(url).status_code for url in ("/settings/audit/", "/api/v1/audit/")} == {403}

    client.force_login(admin)

    assert "@sum" in client.get("/settings/audit/").text
    assert "@sum" not in client.get("/settings/audit/?kind=drain").text
    assert b",role,'@sum," in client.get("/api/v1/audit/?format=csv").getvalue()
