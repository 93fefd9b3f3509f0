"""What members, leads and admins may do about other people."""

import pytest
from django.contrib.auth.models import User

from jobs.models import AuditEntry, Membership, Team
from portal.accounts.services import new_token
from portal.accounts.single_sign_on.options import team_rules
from portal.models import Invitation
from tests.jobs.lifecycle.stepping import prepared
from tests.portal.accounts.conftest import hidden_fields, token_works


def logged(kind):
    entries = AuditEntry.objects.filter(kind=kind).order_by("id")
    return list(entries.values_list("by", "subject", "text"))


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
    response = browser_of(admin).post(f"/people/{owner.pk}/", {"password_link": ""}, follow=True)
    assert join(response.context["secret"]).client.get("/account/").context["user"] == owner
    assert logged("password_link") == [
        ("admin", "owner", "Password link made"),
        ("owner", "owner", "Password link used"),
    ]


def test_no_dead_link_is_made_for_a_deactivated_person(browser_of, owner, admin):
    owner.is_active = False
    owner.save()
    response = browser_of(admin).post(f"/people/{owner.pk}/", {"password_link": ""}, follow=True)
    assert "may not sign in" in response.text
    assert not Invitation.objects.exists()


def test_a_page_that_was_opened_earlier_saves_only_what_was_changed(
    browser_of, owner, outsider, admin
):
    browser, address = browser_of(admin), f"/people/{owner.pk}/"
    speech, vision = Team.objects.all()
    form = hidden_fields(browser, address) | {"save": "", "is_active": "on"}
    User.objects.filter(pk=owner.pk).update(is_active=False, is_superuser=True)
    owner.memberships.update(is_lead=True)
    Membership.objects.create(user=owner, team=Team.objects.create(name="robots"))

    browser.post(address, form | {f"team_{vision.pk}": "member", f"team_{speech.pk}": "member"})

    owner.refresh_from_db()
    assert (owner.is_active, owner.is_superuser) == (False, True)
    roles = {each.team.name: each.is_lead for each in owner.memberships.all()}
    assert roles == {"vision": True, "robots": False, "speech": False}


@pytest.mark.parametrize("shown", ["{", "[1]"])
def test_a_damaged_form_changes_nothing(browser_of, owner, admin, shown):
    answer = browser_of(admin).post(f"/people/{owner.pk}/", {"save": "", "shown": shown})
    assert list(answer.context["form"].errors) == ["shown"]
    assert not AuditEntry.objects.exists()


def test_an_admin_sees_and_revokes_anyone_s_tokens(browser_of, owner, teammate, admin):
    browser, address = browser_of(admin), f"/people/{owner.pk}/"
    first, second, others = new_token(owner), new_token(owner), new_token(teammate)
    page = browser.get(address).text
    assert [token[:8] in page for token in (first, second, others)] == [True, True, False]

    for token in (first, first, others):
        browser.post(address, {"revoke": token[:15]})
    assert list(map(token_works, (first, second, others))) == [False, True, True]
    browser.post(address, {"revoke_all": ""})
    assert list(map(token_works, (second, others))) == [False, True]
    assert logged("token") == [
        ("admin", "owner", f"Tokens revoked: {t[:8]}…") for t in (first, second)
    ]


def test_an_admin_renames_a_team_to_a_name_that_is_free(browser_of, owner, admin):
    browser, address = browser_of(admin), f"/people/teams/{Team.objects.get().pk}/"
    Team.objects.create(name="Éthique")
    assert "has this name already" in browser.post(address, {"rename": "", "name": "éthique"}).text
    for name in ("Vision", "sight", "sight"):
        assert browser.post(address, {"rename": "", "name": name}).url == "/people/"
    assert owner.memberships.get().team.name == "sight"
    assert [text for *_, text in logged("team")] == ["vision → Vision", "Vision → sight"]


def test_a_team_is_removed_once_its_jobs_have_ended(browser_of, machine, owner, admin):
    browser, address = browser_of(admin), f"/people/teams/{Team.objects.get().pk}/"
    form, job = hidden_fields(browser, address) | {"remove": ""}, prepared(owner)
    assert "1 unfinished job" in browser.post(address, form).text
    browser.post(f"/jobs/{job.pk}/cancel/")
    assert [browser.post(address, form).url for _ in range(2)] == ["/people/"] * 2
    assert not Team.objects.exists()
    assert browser_of(owner).get(job.get_absolute_url()).status_code == 200
    assert logged("team") == [("admin", "vision", "Team removed")]


def test_a_team_that_single_sign_on_fills_stays_as_it_is(browser_of, settings, owner, admin):
    settings.OIDC_TEAMS = team_rules(True, "ml-vision=Vision")
    for form in ({"remove": ""}, {"rename": "", "name": "sight"}):
        answer = browser_of(admin).post(f"/people/teams/{Team.objects.get().pk}/", form)
        assert "GPUYARD_OIDC_TEAMS names vision" in answer.text
    assert Team.objects.get().name == "vision"
