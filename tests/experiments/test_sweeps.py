import os
import shlex
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
import torch
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from envs import children
from experiments import fit, load_config, load_runs
from experiments.config.overrides import for_hydra
from experiments.results.runs import find_runs
from experiments.sweeping import keeping
from experiments.sweeping.baselines import show_against_baselines
from support.runs import DIAL, TINY, command, logged, run_command, saved_weights, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs process groups")


def sweep(*arguments, cwd):
    return run_command("-m", *arguments, "hydra.sweep.dir=my jobs", cwd=cwd)


def test_a_grid_ranks_its_settings_survives_bad_jobs_and_goes_on(tmp_path):
    grid = *DIAL, "env.kwargs.fate=live,raise,die", "env.kwargs.pay=1,2", "env.kwargs.unless=mended"
    first = sweep(*grid, cwd=tmp_path)
    assert (first.returncode, "4 of 6 jobs did not finish" in first.stderr) == (1, True)
    assert "killed by SIGKILL" in first.stdout and "\x1b" not in first.stdout + first.stderr
    runs = load_runs(tmp_path / "my jobs")
    assert list(runs.status) == ["failed"] * 2 + ["finished"] * 2 + ["failed"] * 2
    assert "the dial" in runs.problem[5]
    ranked = [
        line.split()[:4] for line in first.stdout.splitlines() if line.strip()[:2] in ("1 ", "2 ")
    ]
    assert [(x[2], round(float(x[3]))) for x in ranked] == [
        ("env.kwargs.pay=2", 2),
        ("env.kwargs.pay=1", 1),
    ]

    done, saved = (tmp_path / "my jobs" / runs.run[i] for i in (2, 5))
    stamp = (done / "summary.json").stat().st_mtime_ns
    (tmp_path / "mended").touch()
    second = sweep(*grid, cwd=tmp_path)
    assert (second.returncode, "6 jobs, 2 of them done" in second.stdout) == (0, True)
    assert set(load_runs(tmp_path / "my jobs").status) == {"finished"}
    assert (done / "summary.json").stat().st_mtime_ns == stamp
    assert "resumed at           48 frames" in (saved / "log.txt").read_text()
    assert [line["step"] for line in logged(saved)] == list(range(16, 97, 16))


def test_jobs_share_the_cores_and_learn_what_a_lone_run_does(tmp_path):
    own = [x for x in TINY if not x.startswith("threads")]
    result = sweep(
        "sweep=lr", *own, "optim.lr=0.01", f"seed=range(1,{os.cpu_count() + 1})", cwd=tmp_path
    )
    assert (result.returncode, result.stderr) == (0, "")
    folders = sorted((tmp_path / "my jobs").glob("seed-*"))
    assert [yaml.safe_load((x / "config.yaml").read_text())["threads"] for x in folders] == [
        1
    ] * os.cpu_count()
    alone = fit(load_config([*own, "optim.lr=0.01", "quiet=true"]), folder=tmp_path / "alone")
    assert saved_weights(alone.folder) == saved_weights(
        next((tmp_path / "my jobs").glob("seed-1-*"))
    )

    longer = sweep(*own, "optim.lr=0.01", "seed=1", "total_timesteps=384", cwd=tmp_path)
    assert (
        longer.returncode,
        logged(next((tmp_path / "my jobs").glob("seed-1-*")))[-1]["step"],
    ) == (0, 384)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("optim.lr=0.1,-1", "with optim.lr=-1: optim: lr must be at least 0"),
        ("optim.lr=interval(0,1)", "needs a search"),
        ("seed=range(1,1000000000)", "at most 10,000 jobs"),
        ("seed=1,2 hydra.sweeper.seeds=3", "belong to a search"),
        ("hydra.sweeper.trials=3", "needs ranges or choices"),
        (
            "hydra.sweeper.trials=3 optim.lr=tag(log,interval(0,1))",
            "optim.lr=tag(log,interval(0,1)):",
        ),
    ],
)
def test_a_bad_sweep_is_refused_before_any_job(tmp_path, arguments, message):
    result = sweep("env=bandit", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.iterdir())


def test_losing_a_process_of_the_launcher_loses_no_job(tmp_path):
    grid = (
        *DIAL,
        "env.kwargs.fate=live,lose_keeper",
        "env.kwargs.unless=once",
        "hydra.launcher.n_jobs=2",
    )
    assert sweep(*grid, cwd=tmp_path).returncode == 0
    assert (tmp_path / "once").exists()
    assert list(load_runs(tmp_path / "my jobs").status) == ["finished"] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_jobs_save_and_end_with_their_sweep(tmp_path, number):
    arguments = (
        "-m",
        *TINY,
        "total_timesteps=1e9",
        "seed=1,2,3",
        "hydra.launcher.n_jobs=2",
        "hydra.sweep.dir=jobs",
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command(*arguments), cwd=tmp_path, start_new_session=True, **pipes
    ) as process:
        try:
            wait_until(
                lambda: sum(x.stat().st_size > 0 for x in tmp_path.glob("*/*/metrics.jsonl")) == 2
            )
            if number == signal.SIGINT:
                assert "another sweep is running" in run_command(*arguments, cwd=tmp_path).stderr
                os.killpg(process.pid, number)  # as a terminal does
                _, errors = process.communicate(timeout=60)
                assert (process.returncode, len(errors.splitlines())) == (130, 1)
            else:
                process.kill()
            wait_until(
                lambda: (
                    sum("stopped and saved" in x.read_text() for x in tmp_path.glob("*/*/log.txt"))
                    == 2
                )
            )
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert list(load_runs(tmp_path / "jobs").status) == ["unfinished"] * 3
    assert len(list(tmp_path.glob("*/*/checkpoints/latest"))) == 2


def test_jobs_take_the_gpus_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)

    def seated():
        def job(link):
            link.send(keeping._least_busy_gpu(tmp_path))
            link.recv()

        pid, link = children.fork(job)
        return link.recv(), pid, link

    jobs = [seated() for _ in range(3)]
    children.end(*jobs[1][1:])
    jobs[1] = seated()
    for _, *process in jobs:
        children.end(*process)
    assert [job[0] for job in jobs] == ["cuda:0", "cuda:1", "cuda:0"]


def test_a_search_prunes_resumes_and_writes_its_winner(tmp_path):
    space = (
        "env.kwargs.pay=interval(0,1)",
        "optim.update_epochs=int(interval(0,3))",
        "total_timesteps=16",
    )
    search = *DIAL, *space, "hydra.sweeper.seeds=2", "hydra.sweeper.final_seeds=2"
    assert sweep(*search, "hydra.sweeper.trials=4", cwd=tmp_path).returncode == 0
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{tmp_path}/my jobs/study.db")
    study.sampler = optuna.samplers.RandomSampler(seed=1)  # whose draw steers the later trials
    earlier = [trial.params for trial in study.trials]
    lost = study.ask(study.trials[0].distributions).params  # as if the search had been killed

    result = sweep(*search, "hydra.sweeper.trials=10", cwd=tmp_path)
    assert (result.returncode, "10 trials, 4 of them done" in result.stdout) == (0, True)
    assert [trial.params for trial in study.trials[:6]] == [*earlier, lost, lost]
    states = Counter(trial.state.name for trial in study.trials)
    assert (states.total(), states["FAIL"]) == (11, 1) and states["COMPLETE"]
    assert any(x.state.name == "PRUNED" and x.intermediate_values for x in study.trials)
    assert sum("cause" in x.user_attrs for x in study.trials) <= 3  # it shuns update_epochs=0
    assert study.best_value == pytest.approx(
        max(x.params["env.kwargs.pay"] for x in study.trials if x.values), abs=0.05
    )
    assert set(load_runs(tmp_path / "my jobs/trials").seed) == {1, 2}
    assert set(load_runs(tmp_path / "my jobs/winner").seed) == {3, 4}

    again = shlex.split(
        result.stdout.partition("To use it: python -m experiments.train")[2].splitlines()[0]
    )
    assert run_command(*again, "hydra.run.dir=again", cwd=tmp_path).returncode == 0
    config = load_config(tmp_path / "again")
    assert config.env.kwargs["pay"] == pytest.approx(study.best_params["env.kwargs.pay"], abs=1e-4)
    assert (config.optim.update_epochs, config.total_timesteps) == (
        study.best_params["optim.update_epochs"],
        16,
    )
    assert (
        "other settings"
        in sweep(*search, "ppo.gamma=0.5", "hydra.sweeper.trials=10", cwd=tmp_path).stderr
    )


def test_submitit_requeues_a_job_which_then_goes_on(tmp_path):
    arguments = (
        "-m",
        *TINY,
        "total_timesteps=19200",
        "hydra/launcher=submitit_local",
        "hydra.sweep.dir=jobs",
    )
    with subprocess.Popen(command(*arguments), cwd=tmp_path, stdout=subprocess.PIPE) as process:
        wait_until(lambda: any(x.stat().st_size for x in tmp_path.glob("*/*/metrics.jsonl")))
        (keeper,) = [
            x
            for x in psutil.Process(process.pid).children(True)
            if x.children() and "submitit.core._submit" in x.cmdline()
        ]
        keeper.send_signal(signal.SIGUSR2)
        assert process.wait(120) == 0
    (folder,) = tmp_path.glob("jobs/job-*")
    assert "resumed at" in (folder / "log.txt").read_text()
    assert [line["step"] for line in logged(folder)] == list(range(64, 19201, 64))


@pytest.mark.parametrize(
    "name", [x.stem for x in (Path(__file__).parents[2] / "multirun/sweep").glob("*.yaml")]
)
def test_every_job_of_a_named_sweep_has_a_valid_config(name):
    settings = yaml.safe_load(
        (Path(__file__).parents[2] / f"multirun/sweep/{name}.yaml").read_text()
    )
    params = for_hydra(
        f"{k}={x}" for k, x in settings["hydra"]["sweeper"]["params"].items() if k != "seed"
    )

    def values(axis):
        if axis.is_interval_sweep():
            return [axis.value().start, axis.value().end]
        return (
            list(axis.sweep_string_iterator())
            if axis.is_sweep_override()
            else [axis.get_value_element_as_str()]
        )

    axes = [
        [f"{x.get_key_element()}={value}" for value in values(x)]
        for x in OverridesParser.create().parse_overrides(params)
    ]
    configs = [
        load_config([axis[i % len(axis)] for axis in axes])
        for i in range(max(map(len, axes), default=1))
    ]
    assert len(set(map(repr, configs))) == len(configs)


def test_a_pre_empted_job_leaves_no_result_for_the_sweep_to_take_as_final(tmp_path, monkeypatch):
    (tmp_path / "job.json").write_text('{"name": "job", "config": {}}')
    runtime = SimpleNamespace(output_dir=tmp_path, cwd=tmp_path)
    monkeypatch.setattr(keeping.HydraConfig, "get", lambda: SimpleNamespace(runtime=runtime))
    monkeypatch.setattr(keeping, "_train", lambda *arguments: arguments[-1].send(None))
    with pytest.raises(SystemExit):
        keeping.keep(None, root=None, sweeper=0)


def test_baselines_play_the_episodes_of_each_runs_final_evaluation(tmp_path, capsys):
    settings = "env=thermal_management", "total_timesteps=512", "rollout={num_envs:8,steps:64}"
    for seed in (1, 2):
        own = f"seed={seed}", "optim.bs=256", "eval={episodes:6,final_video:false}", "quiet=true"
        script = "eval.opponent=thermostat", "eval.opponent_only=true"
        config = load_config([*settings, *own, *script])
        fit(config, folder=tmp_path / str(seed))
        saved = tmp_path / str(seed) / "config.yaml"  # as if the policy had scored that
        saved.write_text(saved.read_text().replace("opponent_only: true", "opponent_only: false"))
        saved.write_text(saved.read_text().replace("opponent: thermostat", "opponent: null"))
    show_against_baselines(find_runs(tmp_path), "eval/score", maximise=True)
    _, _, policy, best, *others = [
        x.split() for x in capsys.readouterr().out.splitlines() if x.strip()
    ]
    assert best == ["thermostat", policy[-1], "0", "0", "to", "0"]
    assert {x[0] for x in others} == {"off", "low", "medium", "high", "migrate", "random"}
    assert all(float(x[2]) > 0 for x in others)


def test_a_sweep_goes_under_the_data_dir_of_its_recipe(tmp_path):
    (tmp_path / "conf/recipe").mkdir(parents=True)
    (tmp_path / "conf/recipe/far.yaml").write_text("# @package _global_\ndata_dir: far")
    result = run_command("-m", "-cd", "conf", *DIAL, "recipe=far", "seed=1,2", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert list(load_runs(tmp_path / "far/outputs").status) == ["finished"] * 2
    assert not (tmp_path / "outputs").exists()
