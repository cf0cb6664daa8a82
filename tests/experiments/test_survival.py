"""Runs that are killed or damaged."""

import json
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from envs import children
from envs.captures import Capture
from envs.errors import ConfigError
from experiments import fit, load_config, load_policy
from experiments.checkpoint import CheckpointError
from support.guests import Counter
from support.runs import TINY, logged, saved_weights, tiny_config

KILLS = 30
COMMON = [
    *("rollout.num_envs=8", "rollout.steps=8", "optim.bs=32", "total_timesteps=3840", "threads=2"),
    *("checkpoint.interval=64", "eval.interval=640", "eval.episodes=4", "eval.steps=9"),
    *("capture_samples=1000", "capture_samples_subsample=3", "eval.capture_samples=5"),
    *("eval.final_video=false", "device=cpu", "quiet=true"),
]
CARTPOLE = "env=gymnasium env.id=CartPole-v1 optim.update_epochs=1"


def die_in(call):
    """Kill this process at one of its next calls to `os.fsync`, which every write makes."""
    calls, real = iter(range(call, -1, -1)), os.fsync
    os.fsync = lambda file: real(file) if next(calls) else os.kill(os.getpid(), signal.SIGKILL)


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.*")}


@pytest.mark.parametrize(
    "job",
    [
        "env=snake net.d_model=16 net.n_head=2 rollout.groups=2",
        f"{CARTPOLE} rollout.processes=1",
        f"{CARTPOLE} rollout.processes=2 rollout.groups=2",
        "env=multi_snake recipe=snake_duel net.d_model=16 net.n_head=2 rollout.groups=2 "
        "self_play={interval:2,pool:2}",
    ],
    ids=["snake", "cartpole", "workers", "self-play"],
)
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(tmp_path, job):
    config, folder, rng = (
        load_config([*job.split(), *COMMON]),
        tmp_path / "broken",
        random.Random(0),
    )
    whole = fit(config, folder=tmp_path / "whole")

    def attempt(on_update=None):
        config.resume = str(folder) if (folder / "config.yaml").exists() else None
        return fit(config, folder=folder, on_update=on_update)

    def doomed(link, call):
        if call is not None:
            die_in(call)
        attempt(lambda _: link.send("going"))

    for kill in range(KILLS):
        call = rng.randrange(30) if kill % 2 else None
        pid, link = children.fork(lambda link: doomed(link, call))  # noqa: B023
        if call is None:
            link.recv()
            time.sleep(rng.random() * 0.01)
            os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    assert 0 < logged(folder)[-1]["step"] < 3840
    broken = attempt()
    assert saved_weights(folder) == saved_weights(whole.folder)
    assert files(folder / "captures") == files(whole.folder / "captures")

    def untimed(line):
        return {k: x for k, x in line.items() if "second" not in k and not k.startswith("time/")}

    assert list(map(untimed, logged(folder))) == list(map(untimed, logged(whole.folder)))
    assert untimed(broken.summary) == untimed(whole.summary)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return fit(tiny_config("checkpoint.interval=64"), folder=tmp_path_factory.mktemp("run")).folder


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda x: x.write_bytes(b"")])
@pytest.mark.parametrize("name", ["policy.safetensors", "learner.safetensors"])
def test_a_damaged_checkpoint_is_reported_and_the_earlier_one_resumes(
    finished, tmp_path, capsys, damage, name
):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    damage(run / "checkpoints/latest" / name)
    if name.startswith("policy"):
        with pytest.raises(CheckpointError, match=name):
            load_policy(run)
    fit(load_config([f"resume={run}"]))
    assert "Going on from step-000000000256" in capsys.readouterr().err
    assert saved_weights(run) == saved_weights(finished)
    assert [line["step"] for line in logged(run)] == [64, 128, 192, 256, 320]
    assert len(list(run.glob("checkpoints/damaged-*"))) == 1


def test_a_config_that_is_cut_short_is_not_filled_up_with_defaults(finished, tmp_path):
    config = shutil.copytree(finished, tmp_path / "run", symlinks=True) / "config.yaml"
    text = config.read_text()
    assert re.findall(r"(?m)^\w+", text)[-1] == "checkpoint"
    config.write_text(text.partition("\nppo:")[0])
    with pytest.raises(ConfigError, match="is cut short"):
        load_config([f"resume={config.parent}"])


def test_metrics_that_are_cut_short_lose_only_their_broken_line(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    (run / "metrics.jsonl").write_bytes((run / "metrics.jsonl").read_bytes()[:-9])
    fit(load_config([f"resume={run}", "total_timesteps=384"]))
    assert [line["step"] for line in logged(run)] == [64, 128, 192, 256, 384]


def test_a_run_with_no_sound_checkpoint_is_left_as_it_is(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    for path in run.glob("checkpoints/step-*/checkpoint.json"):
        path.write_text("{")
    before = files(run)
    with pytest.raises(CheckpointError, match="step-000000000320"):
        fit(load_config([f"resume={run}"]))
    assert files(run) == before


def test_a_longer_budget_says_what_it_does_to_annealing(finished, tmp_path, capsys):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    fit(load_config([f"resume={run}", "total_timesteps=640"]))
    assert "from 0% to 50% of its first value" in capsys.readouterr().out
    assert logged(run)[5]["optim/lr"] == logged(run)[0]["optim/lr"] / 2


def test_a_run_of_format_1_opens_and_resumes_for_good(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "formats/1", tmp_path / "run")
    expected = json.loads((run / "expected.json").read_text())
    policy, samples = load_policy(run), Capture(run).read()
    assert policy.logits(samples.obs)["move"] == pytest.approx(
        np.array(expected["logits"]), abs=1e-5
    )
    assert (samples.obs.size, samples.actions["move"].tolist()) == (4, expected["actions"])
    assert fit(load_config([f"resume={run}", "total_timesteps=48"])).summary["step"] == 48
    assert [line["step"] for line in logged(run)] == [16, 32, 48]
    assert logged(run)[-1]["episode/length"] == expected["next_length"]


def test_other_settings_score_a_finished_run_again_and_a_smaller_budget_is_refused(
    finished, tmp_path
):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    summary = fit(load_config([f"resume={run}", "eval.episodes=7"])).summary
    assert (summary["eval/episodes"], summary["best/episodes"], summary["step"]) == (7, 7, 320)
    with pytest.raises(ConfigError, match="already at 320 frames"):
        fit(load_config([f"resume={run}", "total_timesteps=64"]))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_resuming_a_copy_made_of_links_leaves_the_original_alone(finished, tmp_path, link):
    before = files(finished)
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True, copy_function=link)
    (run / "checkpoints/latest").unlink()
    (run / "checkpoints/latest").symlink_to(finished / "checkpoints/latest")
    assert fit(load_config([f"resume={run}", "total_timesteps=512"])).summary["step"] == 512
    assert files(finished) == before


def test_a_folder_stays_claimed_whatever_a_callback_does(tmp_path):
    def meddle(_):
        assert logged(tmp_path)
        with pytest.raises(ConfigError, match="is training in"):
            fit(load_config([f"resume={tmp_path}"]))

    fit(tiny_config("total_timesteps=64"), folder=tmp_path, on_update=meddle)


def test_a_damaged_best_checkpoint_does_not_keep_a_run_from_finishing(tmp_path, capsys):
    def spoil(metrics):
        if metrics["step"] == 256:
            flip_a_bit(tmp_path / "checkpoints/best/policy.safetensors")

    config = load_config([*TINY[2:], "eval.interval=64", "env=custom"])
    summary = fit(config, env=Counter, folder=tmp_path, on_update=spoil).summary
    assert "best/return" not in summary and "is damaged" in capsys.readouterr().err


def test_gymnasiums_own_envs_share_out_among_cores_and_resume_there(tmp_path):
    sizes = "rollout={num_envs:64,steps:8}", "optim.bs=256", "total_timesteps=3072", "eval=none"
    config = [*CARTPOLE.split(), *sizes, "device=cpu", "quiet=true", "rollout.processes=1"]
    fit(load_config([*config, "threads=1"]), folder=tmp_path / "one")

    def stop(metrics, *_):
        if metrics["step"] == 1536:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(load_config([*config, "threads=2"]), folder=tmp_path / "two", on_update=stop)
    fit(load_config([f"resume={tmp_path / 'two'}"]))
    assert "groups: 2" in (tmp_path / "two" / "config.yaml").read_text()
    assert saved_weights(tmp_path / "two") == saved_weights(tmp_path / "one")
