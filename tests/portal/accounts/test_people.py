"""What members, leads and admins may do about other people."""

from jobs.models import Team
from portal.models import Invitation


def test_people_see_their_teammates_and_an_admin_sees_everyone(
    browser_of, owner, lead, outsider, admin
):
    def seen_by(user):
        return [str(person) for person in browser_of(user).get("/people/").context["people"]]

    assert seen_by(owner) == seen_by(lead) == ["lead", "owner"]
    assert seen_by(admin) == ["admin", "lead", "outsider", "owner"]


def test_only_an_admin_makes_a_team(browser_of, owner, lead, admin):
    form = {"new_team": "", "name": "robots"}
    statuses = [browser_of(u).post("/people/", form).status_code for u in (owner, lead, admin)]
    assert statuses == [403, 403, 302]
    assert (
        "has this name already"
        in browser_of(admin).post("/people/", {**form, "name": "Robots"}).text
    )
    assert [team.name for team in Team.objects.all()] == ["robots", "vision"]


def test_only_an_admin_changes_someone_or_resets_their_password(browser_of, owner, lead):
    address = f"/people/{owner.pk}/"
    for browser in (browser_of(owner), browser_of(lead)):
        assert browser.get(address).status_code == 403
        for form in ({"save": "", "is_superuser": "on"}, {"password_link": ""}):
            assert browser.post(address, form).status_code == 403


def test_an_admin_moves_and_promotes_someone(browser_of, owner, outsider, admin):
    speech = Team.objects.get(name="speech")
    form = {"save": "", "is_active": "on", "is_superuser": "on", f"team_{speech.pk}": "lead"}
    browser_of(admin).post(f"/people/{owner.pk}/", form)
    owner.refresh_from_db()
    assert owner.is_superuser
    assert [(m.team, m.is_lead) for m in owner.memberships.all()] == [(speech, True)]


def test_an_admin_cannot_lock_themselves_out(browser_of, admin):
    assert browser_of(admin).post(f"/people/{admin.pk}/", {"save": ""}).status_code == 302
    admin.refresh_from_db()
    assert admin.is_superuser and admin.is_active


def test_an_admin_makes_a_password_link(browser_of, join, owner, admin):
    response = browser_of(admin).post(f"/people/{owner.pk}/", {"password_link": ""})
    assert join(response.context["link"]).client.get("/account/").context["user"] == owner


def test_no_dead_link_is_made_for_a_deactivated_person(browser_of, owner, admin):
    owner.is_active = False
    owner.save()
    response = browser_of(admin).post(f"/people/{owner.pk}/", {"password_link": ""})
    assert "may not sign in" in response.text
    assert not Invitation.objects.exists()
