import re
from html import unescape

import pytest
from django.test import Client

PASSWORD = "correct horse battery"


def hidden_fields(browser, address):
    """What a form on that page sends besides what is typed."""
    found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)', browser.get(address).text)
    return {name: unescape(value) for name, value in found}


def token_works(token):
    headers = {"Authorization": f"Bearer {token}"}
    return Client().get("/api/v1/me/", headers=headers).status_code == 200


@pytest.fixture
def browser_of(db):
    def sign_in(user):
        browser = Client()
        browser.force_login(user)
        return browser

    return sign_in


@pytest.fixture
def join(db):
    """Fills in an invitation's form, in a browser that nobody has used."""

    def fill_in(link, name="ada", password=PASSWORD, **extra):
        fields = ("password1", "password2", "new_password1", "new_password2")
        return Client().post(link, {"username": name, **dict.fromkeys(fields, password), **extra})

    return fill_in
