"""The nodes' `nvidia-smi`. Like the real one, it lists only the cards that it may open."""

import errno
import os
import sys

CARDS = f"/run/sandbox/cards/{os.uname().nodename}"


def may_open(minor: str) -> bool:
    try:
        os.close(os.open(f"/dev/nvidia{minor}", os.O_RDONLY))
    except OSError as error:
        return error.errno == errno.ENXIO  # The cgroup let it through, to a driver that is absent.
    return True


def field(card: str, name: str) -> str:
    return card.partition(f"<{name}>")[2].partition("<")[0]


def main(options: list[str]) -> int:
    cards = []
    for name in sorted(os.listdir(CARDS)) if os.path.isdir(CARDS) else ():
        with open(f"{CARDS}/{name}") as file:
            cards.append(file.read())
    cards = [card for card in cards if may_open(field(card, "minor_number"))]
    if not cards:
        print("No devices were found")
        return 6
    if sorted(options) == ["-q", "-x"]:
        head = f"<driver_version>0.0</driver_version><attached_gpus>{len(cards)}</attached_gpus>"
        print(f"<nvidia_smi_log>\n  {head}\n{''.join(cards)}</nvidia_smi_log>")
    elif options in ([], ["-L"]):
        for index, card in enumerate(cards):
            print(f"GPU {index}: {field(card, 'product_name')} (UUID: {field(card, 'uuid')})")
    else:
        print("This simulated nvidia-smi knows only -L and -q -x.")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
