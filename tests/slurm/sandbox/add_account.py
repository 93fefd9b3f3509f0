"""Makes a person's account in the sandbox, unless it is there. Takes a name and a Slurm account.

It writes the files itself, as `useradd` refuses many a name that a portal accepts. /etc does not
outlast the sandbox, so with no arguments it brings back the accounts whose homes are there.
"""

import fcntl
import os
import pwd
import re
import subprocess
import sys

HOMES = "/srv/home"
PORTAL, GROUP = "gpuyard", "gpuyard-users"
FIRST_ID = 50000  # Far from the machine's own people, whose files would otherwise be theirs.


def rewrite(path: str, text: str) -> None:
    with open(f"{path}+", "w") as file:
        file.write(text)
    os.replace(f"{path}+", path)


def enrol(name: str) -> None:
    number = os.stat(f"{HOMES}/{name}").st_uid
    with open("/etc/group") as groups, open("/etc/passwd") as users:
        group, passwd = groups.read(), users.read()
    if name != PORTAL:
        group = re.sub(f"(?m)^{GROUP}:.*", lambda m: f"{m[0]},{name}".replace(":,", ":"), group)
    rewrite("/etc/group", f"{group}{name}:x:{number}:\n")
    rewrite("/etc/passwd", f"{passwd}{name}:*:{number}:{number}::{HOMES}/{name}:/bin/bash\n")


def add(name: str, account: str = "lab") -> None:
    if not re.fullmatch(r"\w[\w.@+-]*", name):
        sys.exit(f"{name!r} cannot be the name of a Unix account.")
    if name in (user.pw_name for user in pwd.getpwall()):
        return
    number = max([FIRST_ID, *(home.stat().st_uid for home in os.scandir(HOMES))]) + 1
    os.mkdir(f"{HOMES}/{name}", 0o700)
    os.chown(f"{HOMES}/{name}", number, number)
    enrol(name)
    add_user = ["sacctmgr", "-iQ", "add", "user", f"name={name}", f"account={account}"]
    done = subprocess.run(add_user, input="", capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} has no Slurm account: {done.stdout}{done.stderr}")


if __name__ == "__main__":
    os.umask(0o022)
    fcntl.flock(os.open("/run/sandbox/private", os.O_RDONLY), fcntl.LOCK_EX)
    if sys.argv[1:]:
        add(*sys.argv[1:])
    else:
        for known in sorted(os.listdir(HOMES)):
            enrol(known)
