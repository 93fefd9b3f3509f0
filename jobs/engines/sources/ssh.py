"""Reads a machine's cards by ssh, with nothing of ours installed there."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace

from devices.errors import Denied, Refused, Unreachable
from jobs.engines.backend import Finding, Site
from jobs.engines.sources import ssh_command, ssh_connection
from jobs.engines.sources.base import Answer, HostReading
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.ssh import Address, Client, addresses_in

KEY_NAME = "readings"
MOST_NAMED = 20


@dataclass(frozen=True)
class SshSource:
    client: Client
    target: Address
    host: str

    @property
    def address(self) -> str:
        return str(self.target)

    def read(self) -> list[HostReading]:
        transcript = ssh_connection.kept.ask(self.client, self.target)
        cards, problems = transcript.cards(self.host)
        users = transcript.users({p.pid for card in cards for p in card.reading.processes or ()})
        # Machines often have the tool of a vendor whose cards they lack.
        problem = "" if cards else " ".join(problems.values())
        return [HostReading(self.host, cards, users=users, problem=problem, failed_tools=problems)]


def sources_of(config: SourcesConfig, site: Site) -> list[SshSource]:
    addresses = addresses_in(config.ssh_hosts)
    ports = Counter(address.host for address in addresses)  # Behind a router, one for each machine.
    return [
        SshSource(
            _client(site),
            replace(each, user=each.user or config.ssh_user),
            each.host if ports[each.host] == 1 else str(replace(each, user="")),
        )
        for each in addresses
    ]


def _client(site: Site) -> Client:
    return replace(site.ssh, key_name=KEY_NAME)


def checks(config: SourcesConfig, site: Site, answers: Sequence[Answer]) -> Iterator[Finding]:
    sources, client = sources_of(config, site), _client(site)
    try:
        key_line = client.authorized_line(ssh_command.command())
    except Refused:
        return  # Each host's answer says why.
    answered = {answer.source.address for answer in answers if not answer.problem}
    reached, hosts = [each for each in sources if each.address in answered], defaultdict(list)
    with ThreadPoolExecutor(64) as threads:
        for source, warnings in zip(reached, threads.map(_warnings, reached), strict=True):
            for text in warnings:
                hosts[text].append(source.host)
    for text, names in list(hosts.items())[:MOST_NAMED]:
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        yield Finding("warning", ", ".join(names[:MOST_NAMED]) + more, text)
    text = (
        "Each host needs this line in the account's `~/.ssh/authorized_keys`. "
        "It lets the key read the cards, and do nothing else. Check again when it is there: "
        "a host that has refused the key is otherwise left alone for five minutes."
    )
    yield Finding("ok", "The portal's key", text, to_copy=key_line)
    noted = [(each.host, client.fingerprint(each.target)) for each in sources[:MOST_NAMED]]
    if lines := [f"{host} {fingerprint}" for host, fingerprint in noted if fingerprint]:
        if len(sources) > MOST_NAMED:
            lines.append(
                f"For all of them: `ssh-keygen -lf {shlex.quote(str(client.known_hosts))}`"
            )
        text = "These were noted at first contact, and any other is refused."
        yield Finding("ok", "Host keys", "\n".join([text, *lines]))


def _warnings(source: SshSource) -> list[str]:
    """Logs in afresh, so that authorized_keys is tried as it is now."""
    try:
        with closing(ssh_connection.Connection(source.client, source.target)) as connection:
            transcript = connection.ask()
    except (Unreachable, Denied) as error:
        return [str(error)]
    cards, problems = transcript.cards(source.host)
    warnings = list(problems.values()) if cards else []
    if not transcript.is_restricted:
        warnings.append("The portal's key may run any command there. Use the line below.")
    if not transcript.sees_all_processes:
        warnings.append(
            "The account cannot see who runs other people's processes. Install `ps`, or if /proc "
            "is mounted with hidepid, add the account to the group that its `gid=` names."
        )
    return warnings
