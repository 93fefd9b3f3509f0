import io
import os
import subprocess
import tracemalloc
import zipfile

import pytest
from PIL import Image

from tests.support import require

SCRIPT = "<script>alert(1)</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg">{SCRIPT}</svg>'


@pytest.fixture
def outputs(folder):
    (folder / "outputs/samples/é 1").mkdir(parents=True)
    (folder / "outputs/samples/é 1/a.txt").write_text("deep")
    return folder / "outputs"


@pytest.fixture
def visit(client, owner, job):
    client.force_login(owner)
    return lambda route, **query: client.get(f"/jobs/{job.pk}/outputs/{route}", query)


@pytest.fixture
def archive(api, job):
    return lambda **query: api.get(f"/api/v1/jobs/{job.pk}/archive/", query)


def contents(response):
    with zipfile.ZipFile(io.BytesIO(response.getvalue())) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def test_the_archive_holds_every_file_under_a_name_that_any_system_takes(
    outputs, archive, tmp_path
):
    require("unzip")
    for name in ("..\\up", "12:00", "12_00", os.fsdecode(b"\xff")):
        (outputs / name).write_bytes(os.fsencode(name))
    os.utime(outputs / "12:00", (0, 0))
    (outputs / "last").symlink_to("12_00")
    (outputs / "outside").symlink_to("../tasks/0/log")
    (outputs.parent / "tasks/0/log").write_text("not an output")
    assert contents(archive()) == {
        ".._up": b"..\\up",
        "12_00": b"12:00",
        "12_00~2": b"12_00",
        "last": b"12_00",
        "samples/é 1/a.txt": b"deep",
        "_xff": b"\xff",
    }
    (tmp_path / "all.zip").write_bytes(archive().getvalue())
    assert subprocess.run(["unzip", "-tq", tmp_path / "all.zip"]).returncode == 0


def test_an_archive_can_be_of_one_folder_or_of_nothing(archive, outputs):
    (outputs / "other").touch()
    assert list(contents(archive(folder="samples/"))) == ["samples/é 1/a.txt"]
    assert {archive(folder=name).status_code for name in ("..", "other", "no", "../tasks")} == {404}
    (outputs / "other").unlink(), (outputs / "samples/é 1/a.txt").unlink()
    assert contents(archive()) == {}


def test_an_archive_streams_and_outlasts_a_file_that_is_removed(outputs, archive):
    with (outputs / "a.pt").open("wb") as weights:
        weights.truncate(64 << 20)
    (outputs / "b.pt").touch()
    response = archive()
    (outputs / "b.pt").unlink()
    tracemalloc.start()
    size = sum(map(len, response.streaming_content))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size > 64 << 20 and peak < 8 << 20


def test_outputs_are_browsed_by_folder_and_by_page(outputs, visit):
    def names(**query):
        return [name for _, name, _ in visit("", **query).context["rows"]]

    for number in range(60):
        (outputs / f"{number:02}.pt").touch()
    assert names()[:2] == ["samples", "00.pt"]
    assert names(page=2)[-1] == "59.pt"
    assert (names(folder="samples"), names(folder="samples/é 1")) == (["é 1"], ["a.txt"])
    assert names(folder="..") == names(folder="a\0") == names(folder="00.pt") == []


def test_html_is_previewed_as_text_and_never_served_as_an_image(outputs, visit):
    for name in ("report.html", "disguised.png"):
        (outputs / name).write_text(SCRIPT)
        page = visit("preview/", file=name).text
        assert "&lt;script&gt;" in page and SCRIPT not in page
        assert visit("image/", file=name).status_code == 404


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_known_by_its_content(outputs, visit, kind):
    Image.new("RGB", (2, 2)).save(outputs / "picture", kind)
    assert "<img" in visit("preview/", file="picture").text
    assert visit("image/", file="picture")["Content-Type"] == f"image/{kind}"


def test_an_svg_cannot_run_script_even_at_its_own_address(outputs, visit):
    (outputs / "plot.svg").write_text(SVG)
    response = visit("image/", file="plot.svg")
    assert response["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    assert response["Content-Disposition"] == "attachment"
    assert response["X-Content-Type-Options"] == "nosniff"


def test_a_huge_file_shows_both_of_its_ends(outputs, visit):
    (outputs / "rows.csv").write_text("".join(f"row {n}\n" for n in range(100_000)))
    page = visit("preview/", file="rows.csv").text
    assert "row 0\n" in page and "row 99999\n" in page and "left out" in page
    assert len(page) < 70_000


@pytest.mark.parametrize(
    ("name", "words"),
    [("weights", "neither"), ("empty", "is empty"), ("../tasks/0/log", "no such output")],
)
def test_what_cannot_be_previewed_says_why(outputs, visit, name, words):
    (outputs / "weights").write_bytes(b"PK\3\4\0")
    (outputs / "empty").touch()
    (outputs.parent / "tasks/0/log").touch()
    assert words in visit("preview/", file=name).text


@pytest.mark.parametrize(
    "route",
    [
        *("/api/v1/jobs/{}/archive/", "/api/v1/jobs/{}/metrics/", "/compare/?job={}"),
        *("/jobs/{}/outputs/preview/?file=plot.svg", "/jobs/{}/outputs/image/?file=plot.svg"),
    ],
)
def test_results_are_for_the_team_only(client, job, outputs, teammate, outsider, route):
    (outputs / "plot.svg").write_text(SVG)
    for user, status in ((teammate, 200), (outsider, 404)):
        client.force_login(user)
        assert client.get(route.format(job.pk)).status_code == status
