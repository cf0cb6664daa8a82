import multiprocessing
import os
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch

from envs.config import EnvConfig
from envs.errors import ConfigError, EnvError
from envs.factory import EnvFactory
from support.guests import Counter, Faulty, Yard
from support.hosts import hosted, play


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("processes", [2, 3, 5])
@pytest.mark.parametrize(
    ("source", "config"), [(Yard, {}), (None, {"kind": "built_in", "id": "minesweeper"})]
)
def test_the_number_of_workers_changes_nothing(source, config, processes):
    def history(processes):
        with closing(hosted(source, 5, processes, **config)) as env:
            steps = play(env, 9) + play(env, 9, slice(1, 4))
            return steps, env.snapshot(), env.snapshot(slice(2, 5)), env.figures(), env.seats()

    np.testing.assert_equal(history(processes), history(1))


def test_a_snapshot_fits_any_number_of_workers():
    with closing(hosted(Yard, 5, 2)) as env, closing(hosted(Yard, 5, 3)) as other:
        play(env, 6)
        assert not other.restore(env.snapshot()).any()
        np.testing.assert_equal(play(other, 9), play(env, 9))


def test_settings_reach_every_env_and_envs_are_closed(tmp_path):
    class Tidy(Yard):
        def close(self):
            (tmp_path / str(os.getpid())).write_text(str(self.level))

    with closing(hosted(Tidy, 4, 2)) as env:
        env.configure({"level": 3})
        with pytest.raises(EnvError, match="Tidy has no attribute 'levl'"):
            env.configure({"levl": 3})
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["1", "3", "3"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", r"env \d at step 5 failed.*in raises.*KeyError: 'no such lever'"),
        ("quits", r"env \d at step 5 failed.*SystemExit: 3"),
        ("exits", r"worker \d, with envs \d to \d, ended its process with exit code 3"),
        ("crashes", r"worker \d.* on SIGSEGV.*in crashes"),
        ("hangs", r"worker \d.* longer than env.timeout=3 s.*in hangs"),
    ],
)
def test_a_failure_is_named(fault, message):
    with closing(hosted(Faulty, 4, 2, kwargs={"fault": fault}, timeout=3.0)) as env:
        play(env, 24)
        with pytest.raises(EnvError, match=f"(?s){message}"):
            play(env, 1)


def test_an_env_that_cannot_be_built_in_a_worker_is_named():
    parent = os.getpid()

    def build():
        assert os.getpid() == parent, "no display here"
        return Counter()

    with pytest.raises(EnvError, match=r"(?s)building the env.*no display here"):
        hosted(build, 4, 2)
    with pytest.raises(ConfigError, match="3 processes need as many"):
        hosted(Counter, 2, 3)


def test_workers_are_chosen_only_for_an_env_that_would_keep_them_busy(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def chosen(seconds, envs, cores):
        class Slow(Counter):
            def step(self, action):
                now[0] += seconds
                return super().step(action)

        return EnvFactory(EnvConfig(kind="custom", id=None), Slow).processes("auto", envs, cores)

    assert [chosen(1e-5, 16, 8), chosen(4e-4, 16, 8), chosen(2e-3, 16, 8)] == [1, 3, 8]
    assert [chosen(1, 1, 8), chosen(1, 16, 1)] == [1, 1]


def test_an_env_may_use_torch_after_the_trainer_has():
    class Thinker(Counter):
        def step(self, action):
            assert torch.ones(1 << 20).sum() > 0
            return super().step(action)

    torch.set_num_threads(2)
    try:
        play(hosted(Thinker), 1)
        with closing(hosted(Thinker, 2, 2, timeout=20.0)) as env:
            assert play(env, 1)[0].reward.tolist() == [1, 1]
    finally:
        torch.set_num_threads(1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_envs_own_processes_neither_hide_its_death_nor_outlive_it():
    class Simulated(Faulty):
        def reset(self, **keywords):
            multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
            return super().reset(**keywords)

    with closing(hosted(Simulated, 2, 2, kwargs={"fault": "exits"})) as env:
        play(env, 24)
        simulators = [x for w in env._workers for x in psutil.Process(w.pid).children()]
        with pytest.raises(EnvError, match="exit code 3"):
            play(env, 1)
    alive = psutil.wait_procs(simulators, timeout=1)[1]
    assert len(simulators) == 6 and all(x.status() == psutil.STATUS_ZOMBIE for x in alive)
