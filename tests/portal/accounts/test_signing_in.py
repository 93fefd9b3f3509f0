"""Passwords, throttling and tokens."""

from datetime import timedelta
from ipaddress import ip_network

import pytest
import time_machine
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.test import Client
from django.utils import timezone
from knox.models import AuthToken

from portal.accounts import services, signing_in
from tests.portal.accounts.conftest import PASSWORD, hidden_fields, token_works

SIGNED_IN, REFUSED, PAUSED = 302, 200, 429


@pytest.fixture(autouse=True)
def passwords(owner, teammate):
    for user in (owner, teammate):
        user.set_password(PASSWORD)
        user.save()


def sign_in(name="owner", password=PASSWORD, **options):
    form = {"username": name, "password": password}
    return Client().post("/sign-in/", form, **options).status_code


def guess(times, **options):
    return [sign_in(password="wrong", **options) for _ in range(times)]


def test_five_wrong_passwords_pause_that_name_for_15_minutes():
    assert guess(5) == [REFUSED] * 4 + [PAUSED]
    assert sign_in("teammate") == SIGNED_IN
    began = timezone.now()
    for minutes, status in ((14, PAUSED), (16, SIGNED_IN)):
        with time_machine.travel(began + timedelta(minutes=minutes)):
            assert sign_in() == status


def test_another_spelling_or_a_claimed_address_does_not_lift_the_pause():
    guess(5)
    assert sign_in(" owner ") == sign_in("\uff4fwner") == sign_in("OWNER") == PAUSED
    assert sign_in(headers={"X-Forwarded-For": "127.0.0.2"}) == PAUSED


def via(peer, forwarded):
    return {"REMOTE_ADDR": peer, "HTTP_X_FORWARDED_FOR": forwarded}


@pytest.mark.parametrize("proxy", ["127.0.0.1", "::1", "::ffff:127.0.0.1", ""])
def test_behind_a_proxy_only_the_real_address_is_paused(settings, proxy):
    settings.PUBLIC_URL = "http://gpus.example.org"
    guess(5, **via(proxy, "192.0.2.1"))
    assert sign_in(**via(proxy, "192.0.2.2, 192.0.2.1")) == PAUSED
    assert sign_in(**via(proxy, "192.0.2.2")) == sign_in(**via(proxy, "unknown")) == SIGNED_IN


def test_only_a_listed_proxy_speaks_for_another_address(settings):
    settings.PUBLIC_URL = "http://gpus.example.org"
    guess(5, **via("198.51.100.7", "192.0.2.1"))
    assert sign_in(**via("198.51.100.7", "192.0.2.2")) == PAUSED
    assert sign_in(**via("127.0.0.1", "192.0.2.1")) == SIGNED_IN
    settings.PROXIES = [ip_network("198.51.100.0/24")]
    assert sign_in(**via("198.51.100.7", "192.0.2.2")) == SIGNED_IN


def test_many_addresses_give_no_endless_guesses_and_spare_a_known_browser(monkeypatch):
    monkeypatch.setattr(signing_in, "FAILURES_IN_ALL", 7)
    own, other = Client(), Client()
    for browser, name in ((own, "owner"), (other, "teammate")):
        browser.post("/sign-in/", {"username": name, "password": PASSWORD})
        browser.post("/sign-out/")
    answers = [sign_in(password="wrong", REMOTE_ADDR=f"192.0.2.{n}") for n in range(7)]
    assert answers == [REFUSED] * 6 + [PAUSED]
    form = {"username": "owner", "password": PASSWORD}
    assert [b.post("/sign-in/", form).status_code for b in (other, own)] == [PAUSED, SIGNED_IN]
    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert sign_in() == SIGNED_IN


def signed_in_as(name):
    (browser := Client()).post("/sign-in/", {"username": name, "password": PASSWORD})
    return get_user(browser).username


def test_a_name_is_the_same_in_any_letter_case(join):
    for name in ("Tom", "Émile"):
        join(services.invite(), name)
    assert list(map(signed_in_as, ["tom", "TOM", "émile"])) == ["Tom", "Tom", "Émile"]
    assert list(join(services.invite(), "émile").context["form"].errors) == ["username"]
    assert services.add_user("éMILE", team=None, is_lead=False, is_admin=False).username == "Émile"


def test_stored_names_that_differ_only_in_case_stay_apart():
    User.objects.create_user("Owner", password=PASSWORD)
    assert list(map(signed_in_as, ["owner", "Owner", "OWNER"])) == ["owner", "Owner", ""]
    guess(5)
    assert (sign_in("owner"), sign_in("Owner")) == (PAUSED, SIGNED_IN)
    with pytest.raises(ValidationError, match="Owner and owner"):
        services.add_user("OWNER", team=None, is_lead=False, is_admin=True)


@pytest.mark.parametrize("name", ["owner", "nobody"])
def test_spellings_share_one_count_whether_or_not_the_account_exists(name):
    spellings = [name, name.upper(), name.title(), name, name.upper()]
    assert [sign_in(each, "wrong") for each in spellings] == [REFUSED] * 4 + [PAUSED]


def test_signing_out_of_an_expired_session_and_in_again_ends_on_a_page(client):
    assert client.post("/sign-out/").url == "/sign-in/"
    stale = {"csrfmiddlewaretoken": "x" * 64}
    assert Client(enforce_csrf_checks=True).post("/sign-out/", stale).url == "/sign-in/"


@pytest.mark.parametrize(
    ("referrer", "page"),
    [("http://testserver/jobs/?q=a", "/jobs/?q=a"), ("", "/"), ("http://other.invalid/x", "/")],
)
def test_a_form_sent_while_signed_out_leads_back_to_its_page(client, referrer, page):
    address = client.post("/jobs/1/cancel/", headers={"Referer": referrer}).url
    form = hidden_fields(client, address) | {"username": "owner", "password": PASSWORD}
    answer = client.post(address, form, follow=True)
    assert answer.redirect_chain == [(page, 302)] and "that was not done" in answer.text


def test_opening_an_address_that_only_takes_a_form_gives_a_way_on(browser_of, owner):
    answer = browser_of(owner).get("/jobs/1/cancel/")
    assert answer.status_code == 405 and "Go to the overview" in answer.text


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
    response = browser.post("/account/", {"new_token": ""}, follow=True)
    token = response.context["secret"]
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
