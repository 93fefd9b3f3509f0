"""`gpuyard up` for a third of the CPU: Django is loaded once, and each service is forked from that.

Nothing restarts a service that ends. Standard input and output are those of a fork server.
"""

import ctypes
import multiprocessing
import os
import runpy
import shutil
import signal
import sys
from contextlib import contextmanager
from multiprocessing.connection import wait
from types import SimpleNamespace

from portal.cli import main, services, up
from portal.cli.site import site
from portal.home import Home
from tests import fork_server

STOP_SECONDS = 8
TASKS = ("devices.tasks", "jobs.tasks", "portal.tasks")


def fork(run, *arguments):
    def child():
        for number in up.STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        sys.stdin = sys.__stdin__
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(services.PR_SET_PDEATHSIG, signal.SIGTERM)
        run(*arguments)

    sys.stdin = None  # Or multiprocessing would close it in the child.
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    return process


def prepare():
    fork_server.load("portal.worker", "portal.startup", *TASKS)
    from portal.startup import prepare_site

    def run():
        with site():
            theirs.send(prepare_site(print))

    ours, theirs = multiprocessing.Pipe()
    (step := fork(run)).join()
    return sys.exit(1) if step.exitcode else ours.recv()


def become(home, name, command):
    os.chdir(home.path)
    log = os.open(f"logs/{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(log, stream)
    if name == "redis":
        os.execv(command[0], command)
    sys.argv = command[len(services.PYTHON) :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def stop(processes):
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(STOP_SECONDS)
        process.kill()


@contextmanager
def running_services(home, bind):
    shutil.rmtree(home.pulses, ignore_errors=True)
    last = [fork(become, home, *each) for each in redis.items()]
    rest = [fork(become, home, *each) for each in services._commands(home, bind).items()]
    rest.append(fork(fork_server.serve, orders, answers))
    ends = [process.sentinel for process in rest]
    try:
        yield SimpleNamespace(poll=lambda: wait(ends, 0) or None, wait=lambda: wait(ends))
    finally:
        stop(rest)
        stop(last)


if __name__ == "__main__":
    orders, answers = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)
    os.environ |= {"CELERY_SKIP_CHECKS": "1", "GPUYARD_STATIC_COLLECTED": "1"}
    up._prepare, up.running_services = prepare, running_services
    # Already now, since its address is read as Django loads.
    with services._private_redis(Home.open()) as redis:
        main(prog_name="gpuyard")
