from ipaddress import ip_address

import pytest

from jobs.localization.sources.addresses import AllowedHosts, is_public, parse_url, redact
from tests.jobs.localization.sources.serving import refused

PRIVATE = """127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1
fd00:ec2::254 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 2600::5efe:10.0.0.1"""


def test_only_global_addresses_are_public_however_they_are_embedded():
    assert [each for each in PRIVATE.split() if is_public(ip_address(each))] == []
    for each in ("8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"):
        assert is_public(ip_address(each))


@pytest.mark.parametrize(
    ("entry", "address", "permitted"),
    [
        ("Files.Lab.", "10.0.0.1", True),
        ("files.lab:8080", "10.0.0.1", True),
        ("files.lab:80", "10.0.0.1", False),
        ("lab", "10.0.0.1", False),
        ("10.0.0.1", "::ffff:10.0.0.1", True),
        ("10.0.0.1:22", "10.0.0.1", False),
        ("10.0.0.0/24", "10.0.0.9", True),
        ("10.0.0.0/24", "10.0.1.9", False),
        ("fd00::1", "fd00::1", True),
        ("[fd00:0::1]:8080", "fd00::1", True),
        ("", "10.0.0.1", False),
    ],
)
def test_an_admin_allows_names_ports_addresses_and_networks(entry, address, permitted):
    url = parse_url("http://files.lab:8080/a")
    assert AllowedHosts([entry]).permits(url, ip_address(address)) is permitted


@pytest.mark.parametrize("entry", ["*.lab", "http://files.lab", "10.0.0.0/99", "files.lab:x"])
def test_a_mistyped_exception_is_named(entry):
    with refused("GPUYARD_DOWNLOAD_HOSTS has the entry"):
        AllowedHosts([entry])


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("HTTPS://Faß.Example:443/a b/é", "https://xn--fa-hia.example/a%20b/%C3%A9"),
        ("http://b%C3%BCcher.example:81/a%20b%2F", "http://xn--bcher-kva.example:81/a%20b%2F"),
        ("http://[0::1]:8/100%#part", "http://[::1]:8/100%25"),
    ],
)
def test_addresses_may_be_typed_raw_or_encoded(typed, sent):
    assert str(parse_url(typed)) == sent


@pytest.mark.parametrize(
    "host", ["", "a b", "a:x", "a:99999", "[::1", "0x7f.1", "2130706433", "a%2Fb", "a\r\nb", "a..b"]
)
def test_a_doubtful_host_is_refused(host):
    with refused("no valid host|control character"):
        parse_url(f"http://{host}/a")


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://me:se@cret@host:8/a?sig=secret", "https://host:8/a?…"),
        ("https://secret@host/a", "https://host/a"),
        ("s3a://KEY:sec/ret@bucket/a", "s3a://bucket/a"),
        ("git+https://me:sec#ret@host/r.git@main", "git+https://host/r.git@main"),
        ("git+https://host:8/r.git@main", "git+https://host:8/r.git@main"),
        ("https://host:x/a?me=a@b&sig=secret", "https://host:x/a?…"),
        ("data/a?.csv", "data/a?.csv"),
    ],
)
def test_secrets_are_left_out_of_what_is_shown(uri, shown):
    assert redact(uri) == shown
