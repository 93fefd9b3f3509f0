"""The one command that the portal runs on a host, and what its answer says.

Admins paste the command into authorized_keys, where it stays as it is while the portal is upgraded.
So it judges nothing: it names each program that it runs, and passes on what that printed. Every
release has to read the answers of every earlier one, of which the tests keep a copy.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache

from devices.errors import Unreachable
from devices.plugins import answers, nvidia, tools
from devices.plugins.amd import amd_smi, common, kfd, rocm_smi
from devices.plugins.base import Card

TOOL_SECONDS = 25
TIMED_OUT = 124  # The exit code of `timeout`.
AMD_UUID = r"AMD-.*|GPU-[0-9a-f]{16}"
NVIDIA_UUID = rf"(?!(?:{AMD_UUID})$).*"
GREETING, READY = b"\ngpuyard-readings", b"\ngpuyard-ready\n"

# With no single quote, backslash or exclamation mark, it means the same to every login shell.
# It answers once for each line that it is sent. That line marks the parts of the answer, so that
# neither login scripts nor the names of processes can pass for one. It is only ever printed.
# `ps` itself names no user of more than 32 characters.
# `timeout` stays for as long as a tool is stuck in the driver, which the next login then tells.
_SCRIPT = """
PATH="$PATH:{folders}"; exec 3>&1;
run() {{
  path=$(command -v $1) || return 127; echo "$mark run $*"; shift;
  errors=$(timeout {seconds} "$path" "$@" 2>&1 >&3 </dev/null); code=$?;
  echo; echo "$mark exit $code $errors"; return $code;
}};
echo; echo gpuyard-readings 1 ${{SSH_ORIGINAL_COMMAND:+restricted}};
for tool in nvidia-smi amd-smi rocm-smi; do
  path=$(command -v $tool) &&
  timeout 5 ps -ww -u $(id -u) -o etimes= -o args= | grep "^ *[0-9]* timeout [0-9]* $path ";
done;
echo gpuyard-ready;
while read -r mark; do
  run nvidia-smi -x -q;
  case $? in 0|14|124|127) ;; *)
    i=0; while [ $i -lt {most_cards} ]; do
      run nvidia-smi -x -q -i $i; case $? in 2|6|9|18|124) break;; esac; i=$((i+1));
    done;;
  esac;
  [ "$code" = 124 ] || run nvidia-smi -L;
  if run amd-smi static --json; then run amd-smi metric --json && run amd-smi process --json;
  else [ $? = 124 ] || run rocm-smi {rocm_options} --json; fi;
  [ -d /sys/class/kfd ] &&
    run grep -HE "drm_render_minor|unique_id" /sys/class/kfd/kfd/topology/nodes/*/properties &&
    run ls -d /sys/bus/pci/devices/*/drm/renderD*;
  run ps -e -o pid= -o uid=; run getent passwd $(ps -e -o uid= | sort -u) 3>&1 | cut -d: -f1,3;
  run cat /etc/subuid; run uname -n;
  echo "$mark end";
done
"""


def command() -> str:
    script = _SCRIPT.format(
        folders=":".join(tools.FOLDERS),
        seconds=TOOL_SECONDS,
        most_cards=nvidia.MOST_CARDS,
        rocm_options=" ".join([*rocm_smi.FACTS, *rocm_smi.READINGS]),
    )
    return f"exec sh -c '{' '.join(script.split())}'"


def check_greeting(host: str, greeting: bytes) -> None:
    """Raises `Unreachable` if asking would only leave one more process stuck there."""
    stuck = rb"^ *(\d{1,9}) timeout (\d{1,9}) .*/(\w+-smi) "
    for age, limit, tool in re.findall(stuck, greeting, re.MULTILINE):
        if int(age) > int(limit):
            raise Unreachable(
                f"On {host}, {tool.decode()} is stuck in the driver, and is not run again until "
                "that process has ended. Kill it, or reboot the machine."
            )


class Transcript:
    def __init__(self, content: bytes, mark: bytes, *, is_restricted: bool = True) -> None:
        self.is_restricted = is_restricted  # The key can run nothing else.
        self._runs: dict[str, tuple[int, bytes, bytes]] = {}
        for part in content.split(mark + b" run ")[1:]:
            line, _, rest = part.partition(b"\n")
            output, _, ending = rest.partition(b"\n" + mark + b" exit ")
            if ended := re.match(rb"(\d{1,3}) (.*)", ending, re.DOTALL):
                self._runs[line.decode(errors="replace")] = int(ended[1]), output, ended[2]

    def cards(self, host: str) -> tuple[list[Card], dict[str, str]]:
        """Those that a tool told of, and `HostReading.failed_tools`."""
        cards, problems = list[Card](), dict[str, str]()
        vendors = {NVIDIA_UUID: self._nvidia} if self._line_of("nvidia-smi") else {}
        if self._line_of("amd-smi") or self._line_of("rocm-smi"):
            vendors[AMD_UUID] = self._amd
        for uuids, read in vendors.items():
            try:
                cards += answers.checked_cards([_unique(card, host) for card in read()])
            except (Unreachable, answers.Nonsense) as error:
                problems[uuids] = answers.line(str(error))
        if not vendors:
            problems[".*"] = "It has no nvidia-smi, amd-smi or rocm-smi on its PATH."
        checked = (replace(c, reading=answers.possible_reading(c, c.reading)[0]) for c in cards)
        return list({card.uuid: card for card in checked}.values()), problems

    def users(self, pids: Collection[int]) -> dict[int, str]:
        """A rootless container's processes are those of the person who was lent its uids."""
        uids = dict(re.findall(r"(?m)^ *(\d+) +(\d{1,10})$", self._text("ps"))) if pids else {}
        named = re.findall(r"(?m)^([^:\n]+):(\d+)$", self._text("getent"))
        names = {uid: name for name, uid in named}
        lent = re.findall(r"(?m)^([^:\n]+):(\d{1,10}):(\d{1,10})$", self._text("cat"))

        @cache
        def name_of(uid: str) -> str:
            owners = (
                name for name, first, count in lent if 0 <= int(uid) - int(first) < int(count)
            )
            return answers.line(names.get(uid) or next(owners, uid), 150)

        return {pid: name_of(uids[str(pid)]) for pid in pids if str(pid) in uids}

    @property
    def sees_all_processes(self) -> bool:
        return bool(re.search(r"^ *1 ", self._text("ps"), re.MULTILINE))

    def _nvidia(self) -> list[Card]:
        return nvidia.cards_elsewhere(self._run)

    def _amd(self) -> list[Card]:
        if self._line_of("rocm-smi"):  # It is run only where amd-smi is missing, or fails.
            return list(self._identified(rocm_smi.cards(self._run)))
        cards = list(self._identified(amd_smi.cards(self._run)))
        readings = amd_smi.readings(self._run, cards) if cards else {}
        return [replace(card, reading=readings.get(card.uuid, card.reading)) for card in cards]

    def _identified(self, cards: list[Card]) -> Iterator[Card]:
        """With the UUIDs that a portal on that machine would give them."""
        properties = defaultdict(list)
        for line in self._text("grep").splitlines():
            file, _, fact = line.partition(":")
            properties[file].append(fact)
        known = kfd.nodes_with(map("\n".join, properties.values()))
        minors = dict(re.findall(r"/([\w:.]+)/drm/renderD(\d{1,6})", self._text("ls")))
        serials = Counter(card.uuid for card in cards)
        for card in cards:
            minor = int(minors.get(card.details["bus"].lower(), 0))
            uuid = common.uuid_of(card, known.get(minor), is_unique=serials[card.uuid] == 1)
            yield replace(card, uuid=uuid, minor=minor or None)

    def _run(self, *argv: str, tolerated_codes: Collection[int] = (), seconds: float = 0) -> bytes:
        """What `run_tool` would have given there."""
        if (line := " ".join(argv)) not in self._runs:
            raise Unreachable(f"Its answer lacks `{line}`.")
        code, output, errors = self._runs[line]
        if code == TIMED_OUT:
            raise Unreachable(f"{argv[0]} gave no answer in {TOOL_SECONDS} seconds.")
        if code not in (0, *tolerated_codes):
            raise tools.ToolFailed(argv[0], code, output, errors)
        return output

    def _line_of(self, program: str) -> str:
        return next((line for line in self._runs if line.startswith(f"{program} ")), "")

    def _text(self, program: str) -> str:
        line = self._line_of(program)
        return self._runs[line][1].decode(errors="replace") if line else ""


def _unique(card: Card, host: str) -> Card:
    """A card that has no id goes by its slot, which every machine has."""
    is_by_slot = card.uuid.startswith(("AMD-", "NVIDIA-"))
    return replace(card, uuid=f"{card.uuid}@{host[:200]}") if is_by_slot else card
