"""Passwords, throttling and tokens."""

from datetime import timedelta

import pytest
import time_machine
from django.test import Client
from django.utils import timezone
from knox.models import AuthToken

from portal.accounts import services
from tests.portal.accounts.conftest import PASSWORD

SIGNED_IN, REFUSED, PAUSED = 302, 200, 429


@pytest.fixture(autouse=True)
def passwords(owner, teammate):
    for user in (owner, teammate):
        user.set_password(PASSWORD)
        user.save()


def sign_in(name="owner", password=PASSWORD, **options):
    form = {"username": name, "password": password}
    return Client().post("/sign-in/", form, **options).status_code


def guess(times):
    return [sign_in(password="wrong") for _ in range(times)]


def token_works(token):
    headers = {"Authorization": f"Bearer {token}"}
    return Client().get("/api/v1/jobs/", headers=headers).status_code == 200


def test_five_wrong_passwords_pause_that_name_for_15_minutes():
    assert guess(5) == [REFUSED] * 4 + [PAUSED]
    assert sign_in("teammate") == SIGNED_IN
    began = timezone.now()
    for minutes, status in ((14, PAUSED), (16, SIGNED_IN)):
        with time_machine.travel(began + timedelta(minutes=minutes)):
            assert sign_in() == status


def test_another_spelling_or_a_claimed_address_does_not_lift_the_pause():
    guess(5)
    assert sign_in(" owner ") == sign_in("\uff4fwner") == PAUSED
    assert sign_in(headers={"X-Forwarded-For": "127.0.0.2"}) == PAUSED


def test_signing_in_forgets_earlier_mistakes():
    assert [*guess(4), sign_in(), *guess(4)] == [REFUSED] * 4 + [SIGNED_IN] + [REFUSED] * 4


def test_a_password_link_lifts_the_pause(join, owner):
    guess(5)
    join(services.invite_to_set_password(owner), password="another long phrase")
    assert sign_in(password="another long phrase") == SIGNED_IN


@pytest.mark.parametrize(("asked", "given"), [("/people/", "/people/"), ("//other.invalid/", "/")])
def test_signing_in_leads_back_only_to_this_site(client, asked, given):
    response = client.post("/sign-in/", {"username": "owner", "password": PASSWORD, "next": asked})
    assert response.url == given


def test_a_signed_out_page_goes_to_sign_in_as_a_whole(client):
    assert client.get("/people/").url == "/sign-in/?next=/people/"
    refresh = client.get("/people/", headers={"HX-Request": "true"})
    assert (refresh["HX-Refresh"], refresh.content) == ("true", b"")


def test_changing_a_password_needs_the_old_one_and_ends_other_ways_in(browser_of, join, owner):
    here, elsewhere = browser_of(owner), browser_of(owner)
    link = services.invite_to_set_password(owner)
    form = {"password": "", "new_password1": "a new phrase", "new_password2": "a new phrase"}
    here.post("/account/", {**form, "old_password": "wrong"})
    assert sign_in(password="a new phrase") == REFUSED
    here.post("/account/", {**form, "old_password": PASSWORD})
    assert sign_in(password="a new phrase") == SIGNED_IN
    assert [b.get("/account/").status_code for b in (here, elsewhere)] == [200, 302]
    assert join(link).status_code == 404


def test_a_token_is_shown_once_and_does_not_expire(browser_of, owner):
    browser = browser_of(owner)
    response = browser.post("/account/", {"new_token": ""})
    token = response.context["new_token"]
    assert token in response.text and "no-store" in response["Cache-Control"]
    assert token not in browser.get("/account/").text + str(AuthToken.objects.values().get())
    with time_machine.travel(timezone.now() + timedelta(days=400)):
        assert token_works(token)


def test_only_its_owner_revokes_a_token(browser_of, owner, teammate):
    token = services.new_token(owner)
    form = {"revoke": AuthToken.objects.get().token_key}
    other = services.new_token(owner)
    browser_of(teammate).post("/account/", form)
    assert token_works(token)
    browser_of(owner).post("/account/", form)
    assert (token_works(token), token_works(other)) == (False, True)


def test_a_deactivated_person_has_no_way_in(browser_of, join, owner, admin):
    session, token = browser_of(owner), services.new_token(owner)
    link = services.invite_to_set_password(owner)
    browser_of(admin).post(f"/people/{owner.pk}/", {"save": ""})
    assert (sign_in(), token_works(token), join(link).status_code) == (REFUSED, False, 404)
    assert session.get("/account/").status_code == 302
