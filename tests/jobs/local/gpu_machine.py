"""`python gpu_machine.py FOLDER UID COMMAND...`: as root, runs a command on a made-up GPU machine.

In a mount namespace of its own, /dev holds NVIDIA's device files (as copies of /dev/zero) and
/etc/resolv.conf is a link that leaves /etc, as under systemd-resolved. The host is not changed.
"""

import ctypes
import os
import stat
import sys
from pathlib import Path

CLONE_NEWNS = 0x20000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
GPU_FILES = ["nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"]
RESOLVER = "# Written by the resolver.\nnameserver 127.0.0.1\n"

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, kind="", flags=0, options=""):
    names = map(os.fsencode, (source, target, kind))
    check(libc.mount(*names, ctypes.c_ulong(flags), options.encode()))


def add_gpu_files():
    names = ["null", "zero", "full", "random", "urandom", "tty"]
    numbers = {name: os.stat(f"/dev/{name}").st_rdev for name in names}
    mount("tmpfs", "/dev", "tmpfs", options="mode=755")
    for name, number in (numbers | dict.fromkeys(GPU_FILES, numbers["zero"])).items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR | 0o666, number)
    os.mkdir("/dev/shm", 0o1777)


def link_resolver(folder):
    layer = folder / "etc"
    if not layer.exists():
        layer.mkdir(mode=0o755)
        (folder / "stub-resolv.conf").write_text(RESOLVER)
        (layer / "private.key").touch(0o600)
        (layer / "resolv.conf").symlink_to(folder / "stub-resolv.conf")
    mount("overlay", "/etc", "overlay", options=f"lowerdir={layer}:/etc")


def make_reachable(paths):
    """Python and pytest's folders may lie below ones that only root can enter."""
    closed = {
        path: parents[-1]
        for path in paths
        if (parents := [up for up in path.parents if not up.stat().st_mode & stat.S_IXOTH])
    }
    handles = {path: os.open(path, os.O_PATH) for path in closed}
    for parent in set(closed.values()):
        mount("tmpfs", parent, "tmpfs", options="mode=755")
    for path, handle in sorted(handles.items()):
        path.mkdir(mode=0o755, parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{handle}", path, flags=BIND | RECURSIVE)


def main(folder, uid, *command):
    folder, uid = Path(folder), int(uid)
    check(libc.unshare(CLONE_NEWNS))
    mount("none", "/", flags=RECURSIVE | PRIVATE)
    os.umask(0)
    add_gpu_files()
    link_resolver(folder)
    if uid:
        checkout = Path(__file__).resolve().parents[3]
        make_reachable({folder, checkout, Path(sys.prefix), Path(sys.base_prefix)})
        os.chown(folder, uid, uid)
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    os.umask(0o077)  # A careful operator's, which must not lock tasks out of their own files.
    os.chdir(folder)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
