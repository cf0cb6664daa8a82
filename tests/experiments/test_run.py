import json
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from numba.core.event import trigger_event
from PIL import Image

from agents.ppo.learner import PPO
from envs.errors import ConfigError, EnvError
from envs.registry import make_env
from envs.snake.multi import MultiSnake
from envs.streams import keys_for
from experiments import fit, load_config, load_policy
from experiments.checkpoint import CheckpointError
from experiments.evaluation import Evaluator
from experiments.signals import Interrupted
from support.runs import Crash, crash_if, logged, saved_weights, tiny_config

SCHEDULES = ("eval.interval=128", "checkpoint.interval=64")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return fit(tiny_config(*SCHEDULES), folder=tmp_path_factory.mktemp("finished"))


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "copy", symlinks=True)


def stop_at(step):
    return crash_if(lambda now: now == step)


def test_the_run_folder(finished):
    lines, summary = (
        logged(finished.folder),
        json.loads((finished.folder / "summary.json").read_text()),
    )
    assert [line["step"] for line in lines] == [64, 128, 192, 256, 320]
    assert [line["step"] for line in lines if "eval/return" in line] == [128, 256, 320]
    assert lines[0].keys() >= {
        *("seconds", "episode/return", "episode/length", "loss/policy", "loss/value", "ppo/kl"),
        *(
            "ppo/clip_fraction",
            "ppo/explained_variance",
            "optim/lr",
            "optim/grad_norm",
            "time/update",
        ),
    }
    assert summary == finished.summary
    assert (summary["step"], summary["eval/episodes"]) == (320, 4)
    assert (
        summary["frames_per_second"] == 320 / summary["train_seconds"] == 320 / lines[-1]["seconds"]
    )
    assert summary["versions"]["torch"] == torch.__version__.partition("+")[0]
    with Image.open(finished.folder / "final.gif") as gif:
        assert gif.size == (320, 320)


def test_the_latest_and_the_best_checkpoints_are_kept(finished):
    scores = {
        line["step"]: line["eval/return"]
        for line in logged(finished.folder)
        if "eval/return" in line
    }
    best, root = max(scores, key=scores.get), finished.folder / "checkpoints"
    assert [int(path.name[5:]) for path in sorted(root.glob("step-*"))] == sorted({best, 256, 320})
    assert [int((root / name).resolve().name[5:]) for name in ("best", "latest")] == [best, 320]


def test_the_saved_config_records_each_choice_and_repeats_the_run(finished, tmp_path):
    assert "auto" not in (finished.folder / "config.yaml").read_text()
    again = fit(load_config(finished.folder, ["threads=2"]), folder=tmp_path)
    assert saved_weights(tmp_path) == saved_weights(finished.folder)
    assert again.summary["eval/length"] == finished.summary["eval/length"]


@pytest.mark.parametrize(("change", "same"), [("eval.greedy=false", True), ("seed=0", False)])
def test_the_seed_changes_training_and_evaluation_does_not(finished, tmp_path, change, same):
    fit(
        tiny_config("eval.run_on_first_step=true", "eval.capture_videos=true", change),
        folder=tmp_path,
    )
    assert (saved_weights(tmp_path) == saved_weights(finished.folder)) == same
    assert logged(tmp_path)[0]["step"] == 0
    assert [path.name for path in (tmp_path / "videos").iterdir()] == ["step-000000000000.gif"]


def test_a_loaded_policy_acts_as_the_trained_one(finished):
    obs, keys = (
        make_env("multi_snake", {}, 50).reset(keys_for(0, "env", 50)),
        keys_for(0, "act", 50),
    )
    loaded = load_policy(finished.folder)
    np.testing.assert_equal(loaded.act(obs, keys), finished.policy.act(obs, keys))
    np.testing.assert_allclose(
        loaded.policy.values(obs), finished.policy.policy.values(obs), atol=1e-6
    )


@pytest.mark.parametrize("stop", [64, 192])  # before and after the first checkpoint
def test_resuming_matches_an_unbroken_run(tmp_path, stop, device):
    config = tiny_config("eval.interval=null", "checkpoint.interval=128", f"device={device}")
    config.fused_kernels = config.cuda_graphs = True
    unbroken = fit(config, folder=tmp_path / "unbroken")
    with pytest.raises(Crash):
        fit(config, folder=tmp_path / "broken", on_update=stop_at(stop))
    resumed = fit(load_config([f"resume={tmp_path / 'broken'}"]))
    assert saved_weights(resumed.folder) == saved_weights(unbroken.folder)
    figures = [
        [(x["step"], x["optim/lr"], x["loss/value"]) for x in logged(r.folder)]
        for r in (resumed, unbroken)
    ]
    assert figures[0] == figures[1]


@pytest.mark.gpu
def test_checkpoints_move_between_cpu_and_gpu(copied):
    for steps, name in ((384, "cuda"), (448, "cpu")):
        run = fit(load_config([f"resume={copied}", f"total_timesteps={steps}", f"device={name}"]))
        assert (run.summary["step"], run.policy.compute.device.type) == (steps, name)


def test_a_run_copied_without_its_links_goes_on(finished, tmp_path):
    copy = shutil.copytree(finished.folder, tmp_path / "copy")
    fit(load_config([f"resume={copy}", "total_timesteps=384"]))
    assert (copy / "checkpoints/latest").resolve().name == "step-000000000384"


def test_only_some_settings_may_change_on_resuming(copied):
    with pytest.raises(ConfigError, match=r"optim\.lr cannot change in a resumed run"):
        load_config([f"resume={copied}", "optim.lr=0.5"])
    assert (
        fit(load_config([f"resume={copied}", "total_timesteps=384", "eval=none"])).summary["step"]
        == 384
    )


def test_resuming_keeps_the_env_and_refuses_to_drop_a_section(tmp_path):
    fit(tiny_config("env.kwargs.board_size=7"), folder=tmp_path)
    for key in ("resume", "config"):
        assert load_config([f"{key}={tmp_path}", "env=multi_snake"]).env.kwargs["board_size"] == 7
    for change in ("net.relpos_encoding=null", "env=xor"):
        with pytest.raises(ConfigError, match="cannot change in a resumed run"):
            load_config([f"resume={tmp_path}", change])


def test_resuming_a_finished_run_keeps_its_scores_and_one_without_checkpoints_is_refused(copied):
    lines, summary = logged(copied), json.loads((copied / "summary.json").read_text())
    assert fit(load_config([f"resume={copied}", "eval=none"])).summary == summary
    shutil.rmtree(copied / "checkpoints")
    with pytest.raises(ConfigError, match="lost its checkpoints"):
        fit(load_config([f"resume={copied}"]))
    assert logged(copied) == lines


@pytest.mark.parametrize("trouble", [RuntimeError, Interrupted])
def test_a_failed_or_interrupted_evaluation_costs_no_training(
    finished, tmp_path, monkeypatch, trouble
):
    def evaluate(*_):
        if trouble is Interrupted:
            signal.raise_signal(signal.SIGTERM)
        raise RuntimeError

    with monkeypatch.context() as patch, pytest.raises(trouble):
        patch.setattr(Evaluator, "evaluate", evaluate)
        fit(tiny_config(), folder=tmp_path)
    assert saved_weights(tmp_path) == saved_weights(finished.folder)
    assert (
        fit(load_config([f"resume={tmp_path}"])).summary["eval/length"]
        == finished.summary["eval/length"]
    )
    assert [line["step"] for line in logged(tmp_path)] == [64, 128, 192, 256, 320]


def test_a_saved_config_keeps_its_changes_to_the_network_that_it_started_from(finished, tmp_path):
    fit(tiny_config(f"init_from={finished.folder}", "net.readout=tokens"), folder=tmp_path)
    assert load_config([f"config={tmp_path}"]).net == load_config(tmp_path).net
    assert load_config(tmp_path).net.readout == "tokens"
    assert tiny_config(f"init_from={tmp_path}", "vf_net={d_model:8}").vf_net.d_model == 8


def test_init_from_starts_a_new_run_from_the_weights(finished, tmp_path):
    frozen = ("optim.lr=0", "optim.muon_lr=0", f"init_from={finished.folder}")
    run = fit(tiny_config(*frozen, "seed=5"), folder=tmp_path / "new")
    assert all(map(torch.equal, *[r.policy.network.parameters() for r in (run, finished)]))
    assert load_config(["env=multi_snake", frozen[-1]]).net == load_config(finished.folder).net
    with pytest.raises(ConfigError, match=r"need net\.relpos_encoding\.extent=\[10, 10\]"):
        fit(tiny_config(*frozen, "net.relpos_encoding.extent=[1,1]"), folder=tmp_path / "other")


@pytest.mark.parametrize("compiling", [0, 50])
def test_max_train_time_ends_the_run_and_drives_annealing(tmp_path, monkeypatch, compiling):
    passed = []

    def one_second(learner, remaining, step=PPO.step):
        with trigger_event("numba:compile"):
            passed.append(0 if passed else compiling)
        passed.append(1)
        return step(learner, remaining)

    monkeypatch.setattr(PPO, "step", one_second)
    for clock in ("experiments.loop.perf_counter", "numba.core.event.timer"):
        monkeypatch.setattr(clock, lambda: sum(passed))
    fit(tiny_config("total_timesteps=1e9", "max_train_time=4", "optim.lr=0.004"), folder=tmp_path)
    assert [line["optim/lr"] for line in logged(tmp_path)] == pytest.approx(
        [0.004, 0.003, 0.002, 0.001]
    )


def test_a_nan_stops_the_run_and_the_last_checkpoint_stays_good(tmp_path, monkeypatch):
    def poison(metrics):
        if metrics["step"] == 128:
            monkeypatch.setattr(
                MultiSnake, "training_reward", lambda _, games: games["reward"] * np.nan
            )

    with pytest.raises(EnvError, match="gave the reward nan"):
        fit(tiny_config("checkpoint.interval=64"), folder=tmp_path, on_update=poison)
    monkeypatch.undo()
    assert all(p.isfinite().all() for p in load_policy(tmp_path).network.parameters())
    assert fit(load_config([f"resume={tmp_path}"])).summary["step"] == 320


def test_a_full_disk_is_reported_and_the_earlier_checkpoint_survives(copied, monkeypatch):
    def no_space(path, data, write=Path.write_bytes):
        write(path, data[:9999])
        if len(data) > 9999:
            raise OSError(28, "No space left on device")

    before = saved_weights(copied)
    monkeypatch.setattr(Path, "write_bytes", no_space)
    with pytest.raises(CheckpointError, match="No space left on device"):
        fit(load_config([f"resume={copied}", "total_timesteps=384"]))
    assert saved_weights(copied) == before and not (copied / "checkpoints/.part").exists()
    monkeypatch.undo()
    assert fit(load_config([f"resume={copied}"])).summary["step"] == 384


def test_a_run_never_overwrites_another(finished):
    with pytest.raises(ConfigError, match="already holds a run"):
        fit(tiny_config(), folder=finished.folder)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["policy.safetensors", "policy.json", "checkpoint.json"])
def test_damaged_files_and_pickles_are_refused_unopened(copied, name):
    (copied / "checkpoints/latest" / name).write_bytes(pickle.dumps(Trap(copied / "sprung")))
    with pytest.raises(CheckpointError, match=f"cannot load the checkpoint .*: {name} is damaged"):
        load_policy(copied)
    assert not (copied / "sprung").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("device=cuda:63", "torch finds"),
        ("precision=tf32", "needs CUDA"),
        ("net.d_qk=4", "no SelectEntity action"),
        ("eval.env.id=snake", "other entities or actions"),
        ("net.relpos_encoding.position_features=[x,z]", "SnakeHead has x, y, color, step"),
    ],
)
def test_what_needs_the_env_or_the_hardware_still_fails_before_training(
    tmp_path, override, message
):
    with pytest.raises(ConfigError, match=message):
        fit(tiny_config(override), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("memory", [False, True])
def test_a_profile_traces_some_updates_and_changes_nothing(finished, tmp_path, memory):
    fit(tiny_config("profile=true", f"profile_memory={memory}"), folder=tmp_path)
    names = {
        x["name"] for x in json.loads((tmp_path / "profile/trace.json").read_text())["traceEvents"]
    }
    assert {f"ProfilerStep#{i}" for i in (2, 3, 4)} <= names and ("[memory]" in names) == memory
    assert saved_weights(tmp_path) == saved_weights(finished.folder)


@pytest.mark.parametrize(
    ("settings", "shown", "logs"),
    [
        ("quiet=true", False, set()),
        ("log_level=info", True, {"info"}),
        ("log_level=debug", True, {"info", "debug"}),
    ],
)
def test_what_a_run_says_is_a_setting(tmp_path, capsys, settings, shown, logs):
    fit(tiny_config(settings), folder=tmp_path)
    out, errors = capsys.readouterr()
    assert (bool(out), {line.partition(":")[0] for line in errors.splitlines()}) == (shown, logs)


@pytest.mark.parametrize("net", ["roguenet", "mlp"])
@pytest.mark.parametrize(
    "env", ["gpu_cpu_allocation", "thermal_management", "heuristic_fragmentation"]
)
def test_each_cloud_task_trains_with_either_network(tmp_path, env, net):
    sizes = "total_timesteps=256", "rollout={num_envs:8,steps:16}", "optim.bs=64", "threads=1"
    scoring = "eval={episodes:2,steps:20}", "quiet=true"
    summary = fit(
        load_config([f"env={env}", f"net={net}", *sizes, *scoring]), folder=tmp_path
    ).summary
    assert 0 < summary["eval/score"] < 1 and (tmp_path / "final.gif").exists()


@pytest.mark.parametrize("render", [False, True])
def test_an_evaluation_can_be_watched(tmp_path, monkeypatch, capsys, render):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    fit(tiny_config(f"eval.render={render}", "eval.steps=2", "quiet=true"), folder=tmp_path)
    assert ("▀" in capsys.readouterr().out) == render


@pytest.mark.gpu
@pytest.mark.parametrize("on", [False, True])
def test_the_settings_of_cuda_reach_torch(tmp_path, monkeypatch, on):
    emptied, modes = [], set()
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    config = tiny_config("device=cuda", f"cuda_empty_cache={on}", f"torch_deterministic={on}")

    def note(_metrics):
        modes.add(torch.are_deterministic_algorithms_enabled())

    fit(config, folder=tmp_path, on_update=note)
    assert (bool(emptied), modes) == (on, {on})
