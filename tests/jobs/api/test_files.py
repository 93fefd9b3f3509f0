import hashlib

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from jobs.models import Upload
from tests.jobs.localization.packing import zipped

FILES = "/api/v1/files/"
PROJECT = zipped({"train.py": b"print(1)"})


def upload(api, name, content, **options):
    return api.post(FILES, {"file": SimpleUploadedFile(name, content)}, **options)


def submit_with(api, uri):
    spec = {"command": "a", "files": [f"{uri}:."]}
    return api.post("/api/v1/jobs/", spec, content_type="application/json").status_code


@pytest.fixture(autouse=True)
def nothing_is_left_in_tmp(settings):
    before = set((settings.HOME / "tmp").iterdir())
    yield
    assert set((settings.HOME / "tmp").iterdir()) <= before


@pytest.mark.parametrize(
    ("name", "content"), [("p.zip", PROJECT), ("données 数据.csv", b"a\r\n\xe9"), ("empty", b"")]
)
def test_an_upload_keeps_its_name_and_bytes(api, name, content):
    response = upload(api, name, content)
    stored = Upload.objects.get()
    assert response.status_code == 201
    assert response.json() == {
        "uri": f"upload://{stored.pk.hex}",
        "name": name,
        "size": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    assert stored.path.read_bytes() == content


def test_the_same_content_is_stored_once_under_separate_addresses(api, api_as, outsider):
    uris = {upload(client, "p.zip", PROJECT).json()["uri"] for client in (api, api_as(outsider))}
    assert len(uris) == 2
    assert len({stored.path for stored in Upload.objects.all()}) == 1


def test_an_upload_is_private_until_a_job_shows_it_to_the_team(api, api_as, teammate, outsider):
    uri = upload(api, "p.zip", PROJECT).json()["uri"]
    assert submit_with(api_as(teammate), uri) == 400
    assert submit_with(api, uri) == 201
    assert submit_with(api_as(teammate), uri) == 201
    assert submit_with(api_as(outsider), uri) == 400


def test_a_corrupt_archive_is_refused_at_once(api):
    response = upload(api, "p.zip", PROJECT[:-10])
    assert response.status_code == 400
    assert "p.zip is damaged" in response.json()["file"][0]
    assert not Upload.objects.exists()


@pytest.mark.parametrize(("excess", "status"), [(0, 201), (1, 400), (1 << 20, 400)])
def test_the_upload_limit_is_exact(api, settings, excess, status):
    settings.MAX_UPLOAD_MIB = 1
    response = upload(api, "data", bytes((1 << 20) + excess))
    assert response.status_code == status
    assert (b"at most 1M" in response.content) == (status == 400)


def test_an_oversized_upload_is_refused_before_it_is_read(api):
    response = upload(api, "data", b"the rest never comes", CONTENT_LENGTH=str(1 << 40))
    assert "at most 10G" in response.json()["file"][0]


def test_a_browser_gets_the_same_answers(owner, settings):
    settings.MAX_UPLOAD_MIB = 1
    browser = Client(enforce_csrf_checks=True, headers={"X-CSRFToken": "a" * 32})
    browser.force_login(owner)
    browser.cookies[settings.CSRF_COOKIE_NAME] = "a" * 32
    assert upload(browser, "p.zip", PROJECT).status_code == 201
    assert "at most 1M" in upload(browser, "data", bytes(2 << 20)).json()["file"][0]


@pytest.mark.parametrize(("field", "count"), [("upload", 1), ("file", 2), ("file", 5)])
def test_anything_but_one_file_is_refused(api, field, count):
    response = api.post(FILES, {field: [SimpleUploadedFile("a", b"1") for _ in range(count)]})
    assert (response.status_code, list(response.json())) == (400, ["file"])


@pytest.mark.parametrize("boundary", ["", "; boundary=b"])
def test_a_broken_off_request_stores_nothing(api, boundary):
    body = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.py"\r\n\r\nprint('
    response = api.generic("POST", FILES, body, f"multipart/form-data{boundary}")
    assert (response.status_code, list(response.json())) == (400, ["file"])
    assert not Upload.objects.exists()


def test_an_upload_is_found_by_hash_and_name_and_only_by_its_owner(api, api_as, teammate, admin):
    wanted = upload(api, "a.py", b"1").json()
    upload(api, "b.py", b"1"), upload(api, "a.py", b"2")
    submit_with(api, wanted["uri"])
    query = {"sha256": wanted["sha256"].upper(), "name": "a.py"}
    assert api.get(FILES, query).json() == {"next": None, "results": [wanted]}
    for other in (teammate, admin):
        assert api_as(other).get(FILES, query).json()["results"] == []


def test_uploads_are_paged_newest_first(api):
    for name in "abc":
        upload(api, name, b"1")
    first = api.get(FILES, {"limit": 2}).json()
    found = first["results"] + api.get(first["next"]).json()["results"]
    assert [entry["name"] for entry in found] == ["c", "b", "a"]
    assert api.get(FILES, {"cursor": "cD14"}).status_code == 400  # p=x
