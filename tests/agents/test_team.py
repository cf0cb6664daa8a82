import os
import signal
import sys

import pytest

from agents.compute import Compute
from agents.replicas import on_all_cores
from agents.team import HelperError, Team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="teams fork only on Linux")


class Job:
    def __init__(self, team):
        self.team = team

    def pids(self, count):
        return self.team.map(lambda _: os.getpid(), range(count))

    def blobs(self, size):
        return self.team.map(lambda i: bytes([i]) * size, range(5))

    def divide(self, divisors):
        return self.team.map(lambda divisor: 1 / divisor, divisors)


@pytest.fixture
def job():
    compute = Compute(team=Team(3))
    with on_all_cores(compute, Job(compute.team)) as (job,):
        helpers = job.pids(3)[1:]
        yield job
    for pid in helpers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_items_keep_their_order_and_their_member(job):
    first, second, third, fourth = job.pids(4)
    assert first == fourth == os.getpid()
    assert len({first, second, third}) == 3
    assert job.pids(1) == [first]
    for size in (3_000_000, 2, 0):
        assert job.blobs(size) == [bytes([i]) * size for i in range(5)]


@pytest.mark.parametrize("divisors", [[0, 1, 1], [1, 1, 0]])
def test_any_members_error_reaches_the_caller(job, divisors):
    with pytest.raises(ZeroDivisionError):
        job.divide(divisors)


def test_a_dead_helper_is_named(job):
    victim = job.pids(3)[2]
    os.kill(victim, signal.SIGKILL)
    with pytest.raises(HelperError, match=f"helper process {victim} died"):
        job.pids(3)
