import pytest


@pytest.fixture
def visit(client):
    def get(user, path):
        client.force_login(user)
        return client.get(path)

    return get
