"""What series say about a card's health, in the words that nvidia-smi's report would give."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

from devices.plugins.base import Fault
from devices.plugins.nvidia.faults import RESET, SLOWDOWNS, faults_of
from jobs.engines.sources.labels import Row

# Where in that report each series belongs, and its names.
COUNTS = {
    "ecc_errors/volatile/uncorrectable": (
        "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
        "dcgm_ecc_dbe_volatile_total",
        "nvidia_smi_ecc_errors_uncorrected_volatile_total",
    ),
    "ecc_errors/aggregate/uncorrectable": (
        "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL",
        "dcgm_ecc_dbe_aggregate_total",
        "nvidia_smi_ecc_errors_uncorrected_aggregate_total",
    ),
    "retired_pages/single/retired_count": (
        "DCGM_FI_DEV_PAGE_RETIRED_SBE_TOTAL",
        "DCGM_FI_DEV_RETIRED_SBE",
        "nvidia_smi_retired_pages_single_bit_ecc_count",
    ),
    "retired_pages/double/retired_count": (
        "DCGM_FI_DEV_PAGE_RETIRED_DBE_TOTAL",
        "DCGM_FI_DEV_RETIRED_DBE",
        "nvidia_smi_retired_pages_double_bit_count",
    ),
    "remapped_row_corr": (
        "DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL",
        "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS",
        "nvidia_smi_remapped_rows_correctable",
    ),
    "remapped_row_unc": (
        "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
        "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS",
        "nvidia_smi_remapped_rows_uncorrectable",
    ),
}
FLAGS = {
    "sram_threshold_exceeded": (
        "nvidia_smi_ecc_errors_uncorrected_aggregate_sram_threshold_exceeded",
    ),
    "pending_retirement": (
        "DCGM_FI_DEV_PAGE_RETIRED_PENDING",
        "DCGM_FI_DEV_RETIRED_PENDING",
        "nvidia_smi_retired_pages_pending",
    ),
    "remapped_row_failure": (
        "DCGM_FI_DEV_ROW_REMAP_FAILED",
        "DCGM_FI_DEV_ROW_REMAP_FAILURE",
        "nvidia_smi_remapped_rows_failure",
    ),
    "remapped_row_pending": ("DCGM_FI_DEV_ROW_REMAP_PENDING", "nvidia_smi_remapped_rows_pending"),
    "reset_required": ("nvidia_smi_gpu_recovery_action",),
}
REASONS = {
    reason: tuple(f"nvidia_smi_clocks_{word}_reasons_{reason}" for word in ("event", "throttle"))
    for reason in SLOWDOWNS
}
REASON_MASKS = ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS")
BITS = {
    "hw_slowdown": 0x08,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
LAST_XID = ("DCGM_FI_DEV_XID_ERROR", "DCGM_FI_DEV_XID_ERRORS", "dcgm_xid_errors")
XID_COUNT = "nvidia_smi_xid_errors_total"
# Most others, such as 13, 31 and 43, are a program's own mistakes.
XIDS = {
    48: Fault("ecc", "an uncorrectable ECC error", unfit=True),
    62: Fault("reset", "a halt of its controller", unfit=True),
    63: Fault("remapped_rows", "a bad memory row"),
    64: Fault("remapped_rows", "a bad memory row that could not be remapped", unfit=True),
    74: Fault("reset", "an NVLink error", unfit=True),
    79: Fault("reset", "that it has fallen off the bus", unfit=True),
    92: Fault("ecc", "many correctable ECC errors"),
    94: Fault("ecc", "an ECC error that harmed only one program"),
    95: Fault("ecc", "an ECC error that could not be contained", unfit=True),
    119: Fault("reset", "that its firmware does not answer", unfit=True),
    120: Fault("reset", "an error in its firmware", unfit=True),
    140: Fault("ecc", "an ECC error that it did not recover from", unfit=True),
}
NAMES = frozenset([XID_COUNT]).union(
    *COUNTS.values(), *FLAGS.values(), *REASONS.values(), REASON_MASKS, LAST_XID
)
BLANK = 0x7FFFFFF0  # The lowest of DCGM's marks for a missing value.


def faults_in(rows: Sequence[Row]) -> tuple[Fault, ...]:
    """At most one of each kind: the gravest."""
    counts: dict[str, int] = {}
    xids = set()
    for row in rows:
        for name in row.values.keys() & NAMES:
            if 1 <= (value := row.values[name]) < BLANK:
                counts[name] = max(int(value), counts.get(name, 0))
                if name in (*LAST_XID, XID_COUNT):
                    xids.add(row.first("xid") if name == XID_COUNT else str(int(value)))
    if not counts:
        return ()
    gpu = Element("gpu")
    for path, text in _report(counts):
        place = gpu
        for tag in path.split("/"):
            place = SubElement(place, tag)
        place.text = text
    faults = {fault.kind: fault for fault in faults_of(gpu)}
    for xid, fault in XIDS.items():
        known = faults.get(fault.kind)
        if str(xid) in xids and (not known or fault.unfit > known.unfit):
            text = f"The driver reported {fault.text} (Xid {xid}). {RESET if fault.unfit else ''}"
            faults[fault.kind] = Fault(fault.kind, text.strip(), unfit=fault.unfit)
    return tuple(faults.values())


def _report(counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    def most(names: Sequence[str]) -> int:
        return max(counts.get(name, 0) for name in names)

    yield from ((path, str(most(names))) for path, names in COUNTS.items())
    yield from ((path, "Yes") for path, names in FLAGS.items() if most(names))
    for reason, names in REASONS.items():
        if most(names) or most(REASON_MASKS) & BITS[reason]:
            yield f"clocks_event_reasons/clocks_event_reason_{reason}", "Active"
