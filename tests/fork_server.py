"""Loads Django once, then forks a process for each `gpuyard` command: a tenth of a new start."""

import json
import os
import signal
import subprocess
import threading
from importlib import import_module

TIMEOUT_SECONDS = 120
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class ForkServer:
    """Talks to a process that was started with `PIPES`, and runs `serve`."""

    def __init__(self, process):
        self._turn, self._process = threading.Lock(), process

    def run(self, arguments, stdin, variables):
        with self._turn:
            print(json.dumps([arguments, stdin, variables]), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        assert answer, "The fork server has ended. Its error is in the captured stderr."
        return subprocess.CompletedProcess(arguments, *json.loads(answer))

    def close(self):
        with self._process:
            self._process.kill()


def load(*modules):
    import click

    from portal.cli import main
    from portal.cli.site import site
    from portal.loading import lasting_objects

    # First, so that a command whose module needs Django too early fails here as well.
    for name in main.list_commands(context := click.Context(main)):
        main.get_command(context, name)
    with site(migrate=False), lasting_objects():
        for module in (*modules, "portal.urls"):  # Every link that is printed needs the last.
            import_module(module)


def serve(orders, answers):
    """Takes two file descriptors. The standard ones are the commands'."""
    from portal.cli import main

    for order in open(orders):  # noqa: SIM115
        arguments, stdin, variables = json.loads(order)
        streams = [os.memfd_create(name) for name in ("stdin", "stdout", "stderr")]
        os.pwrite(streams[0], (stdin or "").encode(), 0)
        if not (child := os.fork()):
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            os.environ.update(variables)
            signal.alarm(TIMEOUT_SECONDS)
            main(arguments, prog_name="gpuyard")  # It exits.
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        _, stdout, stderr = map(_text_of, streams)
        os.write(answers, json.dumps([code, stdout, stderr]).encode() + b"\n")


def _text_of(stream):
    with open(stream) as file:
        file.seek(0)
        return file.read()


if __name__ == "__main__":
    load()
    serve(os.dup(0), os.dup(1))
