"""The system calls that would get around Landlock. Each is refused, or waits for the guard.

A filter sees only a call's number and the values of its arguments. It picks out as little as it
can, so reading and writing ordinary files cost nothing.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

# With its column in `NUMBERS`, and how the kernel names it to a filter.
MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None),
    "add_key": (248, 217),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fcntl": (72, 25),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "ioprio_set": (251, 30),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "lchown": (94, None),
    "link": (86, None),
    "linkat": (265, 37),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "pidfd_getfd": (438, 438),
    "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424),
    "prlimit64": (302, 261),
    "removexattr": (197, 14),
    "request_key": (249, 218),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "seccomp": (317, 277),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "setpriority": (141, 140),
    "setxattr": (188, 5),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "tgkill": (234, 131),
    "tkill": (200, 130),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
# From here on come new ways to change a file's attributes, and whatever is yet to be invented.
FIRST_UNKNOWN = 463

# Programs do without these, as on a kernel that lacks them.
ABSENT = (
    *("io_uring_setup", "open_by_handle_at", "fchmodat2", "add_key", "request_key", "keyctl"),
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)
ATTRIBUTES = [f"{form}{verb}xattr" for form in ("", "l", "f") for verb in ("set", "remove")]
CHANGES = (
    *("chmod", "fchmod", "fchmodat", "chown", "lchown", "fchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
)
# The first argument of each is a process.
SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
TUNING = ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")

AT_FDCWD = -100
F_SETOWN, F_SETOWN_EX, FIOSETOWN, SIOCSPGRP = 8, 15, 0x8901, 0x8902
TIOCSTI, FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR = 0x5412, 0x40086602, 0x401C5820

ALLOW, ASK, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
WHOLE = 0xFFFFFFFF
SET_MODE_FILTER = 1
# No slower speculation; a descriptor for the guard; no signal interrupts a call that it has taken.
FILTER_FLAGS = 4 | 8 | 32


def system_call(number: int, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result = int(libc.syscall(ctypes.c_long(number), *words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def numbers() -> dict[str, int]:
    """Of the calls that this machine has."""
    column = MACHINES[os.uname().machine][0]
    return {name: number for name, row in NUMBERS.items() if (number := row[column]) is not None}


def install(*, guards_signals: bool) -> int:
    """For this process and all that it starts. Return the descriptor on which calls wait."""
    known = numbers()
    program = [
        (LOAD, 0, 0, 4),
        (IF_EQUAL, 1, 0, MACHINES[os.uname().machine][1]),
        (RETURN, 0, 0, FAIL | errno.ENOSYS),
        (LOAD, 0, 0, 0),
        (IF_AT_LEAST, 0, 1, FIRST_UNKNOWN),
        (RETURN, 0, 0, FAIL | errno.ENOSYS),
    ]
    for name, action, conditions in _rules(guards_signals):
        if name in known:
            program += _instructions(known[name], action, conditions)
    program.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return system_call(known["seccomp"], SET_MODE_FILTER, FILTER_FLAGS, header)


def _rules(guards_signals: bool) -> list[tuple[str, int, list[tuple[int, int, int]]]]:
    """The first that fits decides. A condition is an argument's index, a mask and a value."""
    rules: list[tuple[str, int, list[tuple[int, int, int]]]] = []

    def add(names: tuple[str, ...], action: int, *conditions: tuple[int, int, int]) -> None:
        rules.extend((name, action, list(conditions)) for name in names)

    # Shared memory is opened for both reading and writing, or else by shm_open, with O_NOFOLLOW.
    by_path = (0, WHOLE, AT_FDCWD & WHOLE)
    for mask, value in (os.O_ACCMODE, os.O_RDWR), (os.O_NOFOLLOW | os.O_DIRECTORY, os.O_NOFOLLOW):
        add(("openat",), ASK, by_path, (2, mask, value))
        add(("open",), ASK, (1, mask, value))
    add(("linkat", "unlinkat"), ASK, by_path)
    add(("link", "unlink", "connect", "setpriority", "ioprio_set", *CHANGES), ASK)
    add(("access",), ASK, (1, os.W_OK, os.W_OK))
    add(("faccessat", "faccessat2"), ASK, (2, os.W_OK, os.W_OK))
    add(TUNING, ALLOW, (0, WHOLE, 0))
    add(TUNING, ASK)
    add(ABSENT, FAIL | errno.ENOSYS)
    add(tuple(ATTRIBUTES), FAIL | errno.ENOTSUP)
    refused = [TIOCSTI, FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR]
    if guards_signals:
        add(SIGNALS, ASK)
        add(("pidfd_send_signal",), FAIL | errno.ENOSYS)
        # These name the process that gets a signal when a descriptor is ready.
        add(("fcntl",), ASK, (1, WHOLE, F_SETOWN))
        add(("fcntl",), FAIL | errno.EPERM, (1, WHOLE, F_SETOWN_EX))
        refused += [FIOSETOWN, SIOCSPGRP]
    for request in refused:
        add(("ioctl",), FAIL | errno.EPERM, (1, WHOLE, request))
    return rules


def _instructions(
    number: int, action: int, conditions: list[tuple[int, int, int]]
) -> list[tuple[int, int, int, int]]:
    """Each is an operation, how many to skip if true and if false, and an operand."""
    steps = [(RETURN, 0, 0, action)]
    for index, mask, value in conditions:
        lower_half = 16 + 8 * index  # All of these arguments are of C's `int`.
        check = [(LOAD, 0, 0, lower_half), (AND, 0, 0, mask), (IF_EQUAL, 0, len(steps), value)]
        steps = check + steps
    return [(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(steps), number), *steps]
