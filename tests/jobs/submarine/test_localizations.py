"""38 numbered cases, drawn from Submarine's own parser and tests.

Cases 28 to 30, on missing and oversized sources, need a portal: see test_local_files.py.
"""

import pytest

from tests.jobs.submarine.jobs import converted, noted, refusal

ACCEPTED = [
    (1, "hdfs:///user/yarn/script1.py:.", "hdfs:///user/yarn/script1.py", "script1.py"),
    (2, "/temp/script2.py:./", "temp/script2.py", "script2.py"),
    (3, "/temp/script2.py:/opt/script.py", "temp/script2.py", "/opt/script.py"),
    (4, "https://a/b/1.patch:.", "https://a/b/1.patch", "1.patch"),
    (4, "https://a/b%20c.zip?v=1/2:.", "https://a/b%20c.zip?v=1/2", "b c.zip"),
    (5, "s3a://a/s3dir:/opt/mys3dir", "s3a://a/s3dir", "/opt/mys3dir"),
    (5, "s3n://a/s3dir/:.", "s3://a/s3dir/", "s3dir"),
    (6, "hdfs:///user/yarn/mydir:./mydir1", "hdfs:///user/yarn/mydir", "mydir1"),
    (7, "hdfs:///user/yarn/mydir2:/opt/dir2:rw", "hdfs:///user/yarn/mydir2", "/opt/dir2"),
    (8, "hdfs:///user/yarn/mydir:.", "hdfs:///user/yarn/mydir", "mydir"),
    (9, "hdfs:///user/yarn/mydir2:./", "hdfs:///user/yarn/mydir2", "mydir2"),
    (10, "/user/yarn/mydir:./mydir1", "user/yarn/mydir", "mydir1"),
    (11, "./mydir1:.", "./mydir1", "mydir1"),
    (11, "mydir1/:.", "mydir1/", "mydir1"),
    (12, "hdfs:///e.tar.gz:./env", "hdfs:///e.tar.gz", "env"),
    (13, "a.py:/opt/a.py:wr", "a.py", "/opt/a.py"),
    (14, "a.py:.:", "a.py", "a.py"),
    (15, "a b.py:./c d.py", "a b.py", "c d.py"),
    (20, "a.py:./x/y", "a.py", "x/y"),  # Submarine had no nested targets.
    (24, "hdfs://nn:8020/a:.", "hdfs://nn:8020/a", "a"),
    (24, "https://h:8443/f:.", "https://h:8443/f", "f"),
    (24, "https://u:p@[::1]:8443/f:.", "https://u:p@[::1]:8443/f", "f"),
    (25, "hdfs://nn:8020/a:.:rw", "hdfs://nn:8020/a", "a"),
    (26, "file:///tmp/a:.", "tmp/a", "a"),
    (27, "s3://b/k:./k", "s3://b/k", "k"),
    (27, "HDFS:///a:.", "hdfs:///a", "a"),
    (33, "file:///tmp/a:.:rw", "tmp/a", "a"),
    (38, "hdfs:///e.zip:./env#archive", "hdfs:///e.zip", "env#archive"),
]
REFUSED = [
    (17, "a.py:.:RW", "rw or ro, not RW"),
    *((18, text, "Write SOURCE:TARGET") for text in ("a.py", "a.py:", "hdfs:///a/b", "")),
    (19, "a.py:b.py", "Try ./b.py"),
    (21, "a.py:./x/", "does not end in a slash"),
    (22, "a.py:../x", "hold `..`"),
    (23, "e.zip::env", "TonY"),
    (27, "gs://b/k:.", "does not read gs://"),
    (32, "nfs://remote-file2:/local-filename2:rw", "does not read nfs://"),
    (33, "file:///tmp/a", "Write SOURCE:TARGET"),
    (33, "file://tmp/a:.", "three slashes"),
    (34, "a:.:ro:junk", "Write SOURCE:TARGET"),
    *((35, f"a.py:{target}", "may not be /") for target in ("./..", "/", "/opt/../etc/x")),
    (36, ":.", "Write SOURCE:TARGET"),
    (37, ":", "Write SOURCE:TARGET"),
    (4, "https://a/%2e%2e:.", "no name of its own"),
]


@pytest.mark.parametrize(("case", "text", "source", "target"), ACCEPTED)
def test_an_entry_is_writable_and_stays_packed(monkeypatch, case, text, source, target):
    monkeypatch.chdir("/")
    (entry,) = converted(localization=text).spec.files
    assert (entry.source, entry.target, entry.mode, entry.unpack) == (source, target, "rw", False)


@pytest.mark.parametrize(("case", "text", "advice"), REFUSED)
def test_a_refusal_quotes_the_entry_and_says_what_to_write(case, text, advice):
    message = refusal(localization=text)
    assert message.startswith(f"--localization: `{text}`") and advice in message


@pytest.mark.parametrize("text", ["a.py:/opt/a.py:ro", "hdfs:///a:.:ro"])
def test_case_16_read_only_is_honoured(text):
    assert not converted(localization=text).spec.files[0].writable


def test_case_31_sources_of_one_name_stay_apart():
    first, second = converted(
        "-localization", "/y/a.py:./b.py", localization="/x/a.py:."
    ).spec.files
    assert first.source.endswith("x/a.py") and second.source.endswith("y/a.py")
    clash = refusal("-localization", "/y/a.py:.", localization="/x/a.py:./a.py")
    assert "Another entry goes to a.py" in clash


def test_case_38_tonys_archive_mark_is_pointed_out():
    assert noted(converted(localization="hdfs:///e.zip:./env#archive")) == ["--localization"]


def test_the_current_folder_lands_under_its_own_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert converted(localization=".:.").spec.files[0].target == tmp_path.name
