"""What a card's report says about its health."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from devices.plugins.base import Fault
from devices.plugins.numbers import whole

RESET = "Reset the card, or reboot."
# The driver can retire only a few more than this, and NVIDIA replaces such a card.
WORN_OUT_PAGES = 60
# A card at its power cap, or slowed while idle, is working as designed.
SLOWDOWNS = {
    "hw_thermal_slowdown": ("It is overheating, and runs at half speed or less.", True),
    "hw_power_brake_slowdown": ("Its power supply is holding it to half speed or less.", True),
    "sw_thermal_slowdown": ("It is slowing down to stay cool.", False),
    # On its own, this one also shows for a moment whenever the clocks change.
    "hw_slowdown": ("Its hardware has slowed it down.", False),
}


def faults_of(gpu: Element) -> tuple[Fault, ...]:
    """At most one of each kind: the gravest."""
    kinds = (_ecc, _retired_pages, _remapped_rows, _throttling, _reset)
    return tuple(fault for kind in kinds if (fault := next(kind(gpu), None)))


def _ecc(gpu: Element) -> Iterator[Fault]:
    if recent := _uncorrectable(gpu, "volatile"):
        text = f"Uncorrectable ECC errors since the driver was loaded: {recent}. {RESET}"
        yield Fault("ecc", text, unfit=True)
    if _says_yes(gpu, "sram_threshold_exceeded"):
        yield Fault("ecc", "Its SRAM has had too many errors. Replace the card.", unfit=True)
    if _says_yes(gpu, "channel_repair_pending", "tpc_repair_pending"):
        yield Fault("ecc", f"A repair after ECC errors is pending. {RESET}", unfit=True)
    if ever := _uncorrectable(gpu, "aggregate"):
        yield Fault("ecc", f"Uncorrectable ECC errors in its life: {ever}.")


def _uncorrectable(gpu: Element, span: str) -> int:
    # Before Turing they are called double-bit errors.
    counters = gpu.findall(f"ecc_errors/{span}/double_bit/total")
    counters += [each for each in gpu.findall(f"ecc_errors/{span}/*") if "uncorrect" in each.tag]
    return _sum(counters)


def _retired_pages(gpu: Element) -> Iterator[Fault]:
    count = _sum(gpu.findall("retired_pages/*/retired_count"))
    if _says_yes(gpu, "pending_retirement", "pending_blacklist"):
        yield Fault("retired_pages", f"A bad memory page is still in use. {RESET}", unfit=True)
    if count:
        yield Fault(
            "retired_pages", f"Retired memory pages: {count}.", unfit=count >= WORN_OUT_PAGES
        )


def _remapped_rows(gpu: Element) -> Iterator[Fault]:
    if _says_yes(gpu, "remapped_row_failure"):
        text = "A bad memory row could not be remapped. Replace the card."
        yield Fault("remapped_rows", text, unfit=True)
    if _says_yes(gpu, "remapped_row_pending"):
        yield Fault("remapped_rows", f"A bad memory row is still in use. {RESET}", unfit=True)
    if count := _sum([*gpu.iter("remapped_row_corr"), *gpu.iter("remapped_row_unc")]):
        yield Fault("remapped_rows", f"Remapped memory rows: {count}.")


def _throttling(gpu: Element) -> Iterator[Fault]:
    for reason, (text, unfit) in SLOWDOWNS.items():
        # Driver 535 renamed throttle reasons to event reasons.
        paths = (
            f"clocks_{word}_reasons/clocks_{word}_reason_{reason}" for word in ("throttle", "event")
        )
        if "Active" in map(gpu.findtext, paths):
            yield Fault("throttling", text, unfit=unfit)


def _reset(gpu: Element) -> Iterator[Fault]:
    action = gpu.findtext("gpu_recovery_action", "")
    if any(word in action for word in ("Reset", "Reboot", "Drain")):
        yield Fault("reset", f"The driver asks for this recovery: {action}.", unfit=True)
    if _says_yes(gpu, "reset_required", "drain_and_reset_recommended"):
        yield Fault("reset", f"The driver asks for a reset. {RESET}", unfit=True)
    # These words take the place of readings.
    for words in ("GPU is lost", "GPU requires reset"):
        if any(words in (each.text or "") for each in gpu.iter() if each.tag != "process_name"):
            yield Fault("reset", f"nvidia-smi says: {words}. {RESET}", unfit=True)


def _says_yes(gpu: Element, *tags: str) -> bool:
    return any(each.text == "Yes" for tag in tags for each in gpu.iter(tag))


def _sum(counters: list[Element]) -> int:
    return sum(whole(counter.text, most=2**64) or 0 for counter in counters)
