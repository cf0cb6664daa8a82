"""Forked processes that never outlive their parent."""

import ctypes
import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

_SET_PARENT_DEATH_SIGNAL = 1  # for Linux's prctl
_SPIN_SECONDS = 0.005


def fork(
    serve: Callable[[Connection], object], *, own_group: bool = False
) -> tuple[int, Connection]:
    """Run `serve` in a copy of this process. Returns the copy's id, and a link to it.

    The copy leaves Ctrl-C to its parent, and ends in silence once `serve` returns or raises.
    With `own_group`, `end` also takes along the processes that the copy starts.
    """
    (near, far), parent = Pipe(), os.getpid()
    for stream in (sys.stdout, sys.stderr):  # or the copy would write what is waiting again
        stream.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()  # a copy only computes, so other threads' locks are not in its way
    if pid:
        far.close()
        return pid, near
    try:
        near.close()
        os.register_at_fork(after_in_child=far.close)  # or its own children would hide its death
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP would wait for ever on threads that were not copied
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)  # SIG_IGN would pass to programs that it starts
        if own_group:
            os.setpgid(0, 0)
        if sys.platform == "linux":  # elsewhere, it ends when it next finds the link closed
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if os.getppid() == parent:
            serve(far)
    finally:
        os._exit(0)


def end(pid: int, link: Connection) -> int:
    """Kill a copy, and wait until it is gone. Returns its exit code, negative for a signal."""
    link.close()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def wait_for(links: Collection[Connection], *, eagerly: bool = True) -> Connection:
    """One of some links that has something to read, or is closed.

    With `eagerly` it first keeps looking for a while, since a process that sleeps is woken late,
    and often on the core of the one that woke it.
    """
    by_number, watch = {link.fileno(): link for link in links}, select.poll()
    for number in by_number:
        watch.register(number, select.POLLIN)
    patience = time.monotonic() + _SPIN_SECONDS * eagerly
    while not (ready := watch.poll(0 if time.monotonic() < patience else None)):
        os.sched_yield()
    return by_number[ready[0][0]]
