"""Speaks the ApplicationMaster's protocol from inside a container, as $BEHAVIOUR says.

run: until told to stop; finish, crash, fall_silent: once every task is up;
stubborn: ignores the stop; mute: never registers.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

TASK = os.environ["GPUYARD_TASK"]
BEHAVIOUR = os.environ["BEHAVIOUR"]


def say(state):
    host, port = os.environ["GPUYARD_APPMASTER"].split(":")
    with socket.create_connection((host, int(port)), timeout=10) as master:
        who = f"{Path('secret').read_text()} {os.environ['CONTAINER_ID']}"
        master.sendall(f"{who} {state} task-{TASK}\n".encode())
        return master.makefile().readline().strip()


def await_reply(*words):
    while (reply := say("ready")).split()[0] not in words:
        time.sleep(0.2)
    note(**{reply.split()[0]: reply})
    return reply


def note(**facts):
    print(json.dumps(facts), flush=True)


note(
    pid=os.getpid(),
    environment=dict(os.environ),
    files=sorted(os.listdir()),
    has_master_token=b"YARN_AM_RM_TOKEN" in Path("container_tokens").read_bytes(),
)
if BEHAVIOUR == "mute":
    time.sleep(600)
await_reply("go", "stop")
if BEHAVIOUR == "run":
    await_reply("stop")
elif BEHAVIOUR == "stubborn":
    await_reply()
elif BEHAVIOUR == "fall_silent":
    time.sleep(600)
elif BEHAVIOUR == "crash":
    sys.exit(7)
