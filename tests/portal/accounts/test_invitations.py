from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import time_machine
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.utils import timezone

from jobs.models import AuditEntry, Team
from portal.accounts import services
from portal.models import Invitation
from tests.portal.accounts.conftest import PASSWORD


@pytest.fixture
def invite(browser_of):
    def make_link(sender, team="vision", role="member"):
        choice = Team.objects.get(name=team).pk if team else ""
        form = {"invite": "", "team": choice, "role": role}
        response = browser_of(sender).post("/people/", form, follow=True)
        return response.context["secret"] if response.status_code == 200 else None

    return make_link


def standing(name):
    user = User.objects.get(username=name)
    return user.is_superuser, [(m.team.name, m.is_lead) for m in user.memberships.all()]


def test_the_first_admins_link_works_once_and_signs_them_in(join):
    link = services.invite_first_admin()
    response = join(link)
    assert response.client.get("/account/").status_code == 200
    assert standing("ada") == (True, [])
    assert join(link, "eve").status_code == 404
    assert services.invite_first_admin() is None


def test_a_restart_replaces_the_first_admins_link(join):
    old, new = services.invite_first_admin(), services.invite_first_admin()
    assert [join(old).status_code, join(new).status_code] == [404, 302]


def test_the_first_admins_link_dies_when_an_admin_is_made_another_way(join):
    link = services.invite_first_admin()
    services.add_user("root", team=None, is_lead=False, is_admin=True)
    assert join(link).status_code == 404


def test_a_preview_or_a_refused_form_does_not_use_up_a_link(client, join, invite, lead):
    link = invite(lead)
    assert client.get(link).status_code == 200
    assert list(join(link, password="password").context["form"].errors) == ["password2"]
    assert list(join(link, "LEAD").context["form"].errors) == ["username"]
    assert join(link).status_code == 302


@pytest.mark.parametrize(
    ("team", "role", "result"),
    [
        ("vision", "member", (False, [("vision", False)])),
        ("vision", "lead", (False, [("vision", True)])),
        (None, "admin", (True, [])),
    ],
)
def test_a_link_grants_what_its_sender_chose(join, invite, admin, lead, team, role, result):
    join(invite(admin, team, role), is_superuser="on", role="admin")
    assert standing("ada") == result


def test_a_lead_invites_only_to_their_own_team_and_a_member_to_none(invite, lead, outsider, owner):
    refused = [
        invite(lead, "speech"),
        invite(lead, None),
        invite(lead, role="admin"),
        invite(owner),
    ]
    assert refused == [None] * 4
    assert not Invitation.objects.exists()
    assert invite(lead, role="lead")


def test_the_database_does_not_hold_the_link(invite, lead):
    token = invite(lead).split("/")[-2]
    assert len(token) > 40
    assert token not in str(Invitation.objects.values().get())


@pytest.mark.parametrize(("hours", "status"), [(7 * 24 - 1, 302), (7 * 24 + 1, 404)])
def test_a_link_lasts_a_week(join, invite, lead, hours, status):
    link = invite(lead)
    with time_machine.travel(timezone.now() + timedelta(hours=hours)):
        assert join(link).status_code == status


@pytest.mark.parametrize(
    "demote",
    [
        lambda lead: lead.memberships.update(is_lead=False),
        lambda lead: User.objects.filter(pk=lead.pk).update(is_active=False),
    ],
)
def test_a_link_dies_with_its_senders_powers(join, invite, lead, demote):
    link = invite(lead)
    demote(lead)
    assert join(link).status_code == 404


def test_of_two_people_who_submit_one_link_together_one_gets_in(invite, lead):
    token = invite(lead).split("/")[-2]
    found = {name: services.find_invitation(token) for name in ("ada", "eve")}
    accepted = [services.accept_invitation(found[name], User(username=name)) for name in found]
    assert accepted == [True, False]
    assert not User.objects.filter(username="eve").exists()


def test_a_link_is_withdrawn_only_by_those_who_manage_its_team(
    browser_of, join, invite, lead, owner, outsider
):
    link = invite(lead)
    address = f"/invitations/{Invitation.objects.get().pk}/withdraw/"
    statuses = [browser_of(user).post(address).status_code for user in (owner, outsider, lead)]
    assert statuses == [404, 404, 302]
    assert join(link).status_code == 404


def test_only_the_newest_password_link_works_and_it_ends_old_sessions(browser_of, join, owner):
    session = browser_of(owner)
    old, new = (services.invite_to_set_password(owner) for _ in range(2))
    assert [join(link).status_code for link in (old, new, new)] == [404, 302, 404]
    assert User.objects.get().check_password(PASSWORD)
    assert session.get("/account/").status_code == 302


def test_of_two_people_who_take_one_name_together_the_second_keeps_their_link(invite, lead):
    first, second = (services.find_invitation(invite(lead).split("/")[-2]) for _ in range(2))
    services.accept_invitation(first, User(username="ada"))
    with pytest.raises(ValidationError, match="has this name"):
        services.accept_invitation(second, User(username="Ada"))
    assert Invitation.objects.get() == second


def test_someone_with_an_account_signs_in_and_accepts(client, invite, lead, outsider):
    outsider.set_password(PASSWORD)
    outsider.save()
    link = invite(lead)
    assert f"/sign-in/?next={urlsplit(link).path}" in client.get(link).text
    assert client.post(link, {"join": ""}).status_code == 200
    form = {"username": "outsider", "password": PASSWORD, "next": link}
    assert "Accept as outsider" in client.post("/sign-in/", form, follow=True).text
    assert standing("outsider") == (False, [("speech", True)])

    assert client.post(link, {"join": ""}).url == "/account/"

    assert standing("outsider") == (False, [("speech", True), ("vision", False)])
    assert client.get(link).status_code == 404
    assert AuditEntry.objects.get().by == "lead"


def test_accepting_gives_roles_and_takes_none_away(browser_of, invite, lead, admin):
    for link in (invite(admin), invite(admin, None, "admin")):
        browser_of(lead).post(link, {"join": ""})
    assert standing("lead") == (True, [("vision", True)])


def test_a_password_link_cannot_be_accepted_as_someone_else(browser_of, owner, teammate):
    link = services.invite_to_set_password(owner)
    assert browser_of(teammate).post(link, {"join": ""}).status_code == 200
    assert owner.invitations.exists()


def test_adding_someone_again_takes_nothing_away(db):
    services.add_user("ada", team="Vision", is_lead=True, is_admin=True)
    services.add_user("ADA", team=" vision", is_lead=False, is_admin=False)
    assert standing("ada") == (True, [("Vision", True)])
    assert not User.objects.get().has_usable_password()


@pytest.mark.parametrize(("name", "team"), [("a b", None), ("", None), ("ada", "x" * 101)])
def test_a_bad_name_adds_nobody(db, name, team):
    with pytest.raises(ValidationError):
        services.add_user(name, team=team, is_lead=False, is_admin=False)
    assert not User.objects.exists()
