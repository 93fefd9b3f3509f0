import pytest

from portal.models import Channel
from portal.notifications.forms import MAX_CHANNELS
from tests.portal.notifications.conftest import add_channel

PAGE = "/account/notifications/"


@pytest.fixture
def post(client, owner):
    client.force_login(owner)
    return lambda path="", **fields: client.post(f"{PAGE}{path}", fields, follow=True)


def test_a_channel_is_stored_encrypted_never_shown_and_can_be_tested(post, client, receiver):
    pages = [post(address=f"{receiver.url}/hush", name="<i>mine", topics=["failed"]).text]
    channel = Channel.objects.get()
    assert channel.topics == ["failed"] and "hush" not in str(vars(channel))
    assert f"&lt;i&gt;mine (Webhook at {receiver.authority})" in pages[0] and not receiver.requests

    receiver.status = 404
    pages += [post(f"{channel.pk}/", test="").text, client.get(PAGE).text]
    assert "status 404" in pages[-1] and "1 failing" in client.get("/account/").text
    receiver.status = 200
    pages.append(post(f"{channel.pk}/", test="").text)
    assert "Sent a test" in pages[-1] and "status 404" not in pages[-1]
    assert receiver.requests[-1].json["event"] == "test" and "hush" not in "".join(pages)


def test_a_refused_form_says_why_and_keeps_what_was_typed(post):
    page = post(address="syslog://", name="typed", topics=["idle"])
    assert page.status_code == 400 and not Channel.objects.exists()
    assert "Give an e-mail address" in page.text and 'value="typed"' in page.text


def test_a_channel_is_added_once_and_their_number_is_limited(post, owner):
    add_channel(owner, "https://example.org/")
    assert "already" in post(address="https://example.org/", topics=["idle"]).text
    for _ in range(MAX_CHANNELS - 1):
        add_channel(owner)
    assert "the most" in post(address="https://example.org/new", topics=["idle"]).text


def test_topics_can_be_changed_and_a_channel_removed(post, owner):
    channel = add_channel(owner)
    post(f"{channel.pk}/", topics=["idle", "unknown"])
    assert Channel.objects.get().topics == ["idle"]
    post(f"{channel.pk}/", remove="")
    assert not Channel.objects.exists()


def test_not_even_an_admin_sees_or_changes_anothers_channel(client, owner, admin):
    channel = add_channel(owner)
    client.force_login(admin)
    assert f"{PAGE}{channel.pk}/" not in client.get(PAGE).text
    for action in ("test", "remove", "topics"):
        assert client.post(f"{PAGE}{channel.pk}/", {action: ""}).status_code == 404
