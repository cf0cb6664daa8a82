"""Whole runs on envs, networks and learners that users bring."""

import json
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import yaml

import experiments
from agents.learner import Learner
from agents.nets.encoder import Encoder
from agents.ppo.learner import PPO
from envs.errors import ConfigError, EnvError
from experiments import fit, load_config, load_policy
from experiments.learners import make_learner
from support.guests import Counter, Yard
from support.runs import TINY, command, logged, run_command, saved_weights, tiny_config

ROOT = Path(__file__).parents[2]
SMALL = [x for x in TINY if not x.startswith(("env=", "net."))]
YARD = [*SMALL, "env=custom", "env.id=support.guests:Yard", "net.d_model=16", "net.n_head=2"]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The files of docs/own-envs.md, in the working folder."""
    text = (ROOT / "docs/own-envs.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("couriers", "fast_couriers"):
        sys.modules.pop(name, None)


def test_the_manuals_env_learns_and_its_fast_twin_agrees(page):
    run = runpy.run_path("run.py")["run"]
    assert run.summary["eval/walk"] < 0.16  # 1/3 at random, and 0.117 at best
    arguments = f"checkpoint={run.folder}", "env.id=fast_couriers:FastCouriers", "out=fast.json"
    assert run_command(*arguments, module="evaluate", cwd=page).stderr == ""
    fast = json.loads((page / "fast.json").read_text())["eval/return"]
    assert fast == pytest.approx(run.summary["eval/return"], abs=0.04)


def test_the_manuals_other_code_runs(page):
    runpy.run_path("curriculum.py")
    for name in ("couriers:Couriers", "fast_couriers:FastCouriers"):
        config = load_config([*SMALL, "env=custom", f"env.id={name}", "env.kwargs.parcels=6"])
        assert 0.4 < fit(config).summary["eval/return"] < 1


@pytest.mark.parametrize("groups", [1, 2])
def test_workers_threads_and_resuming_change_no_bit(tmp_path, groups):
    def harder(metrics):
        if metrics["step"] == stop:
            signal.raise_signal(signal.SIGINT)
        return {"level": metrics["step"]}

    def start(name, *overrides):
        config = load_config(
            [*YARD, f"rollout.groups={groups}", f"checkpoint.interval={groups**9}", *overrides]
        )
        return fit(config, folder=tmp_path / name, on_update=harder)

    stop = None
    whole = start("whole", "rollout.processes=1")
    stop = 128
    with pytest.raises(KeyboardInterrupt):
        start("parts", "rollout.processes=3", "threads=2")
    config = load_config([f"resume={tmp_path / 'parts'}", "rollout.processes=2"])
    parts = fit(config, on_update=harder)
    assert saved_weights(parts.folder) == saved_weights(whole.folder)
    assert parts.summary["eval/return"] == whole.summary["eval/return"]
    assert [line["episode/level"] for line in logged(parts.folder)] == [1, 64, 128, 192, 256]
    assert whole.summary["eval/level"] == 1


def test_a_curriculum_reaches_the_built_in_envs_of_every_core(tmp_path):
    config = tiny_config("threads=2", "rollout.groups=2")
    run = fit(config, folder=tmp_path, on_update=lambda _: {"max_steps": 1})
    assert logged(run.folder)[-1]["episode/length"] == 1


def test_a_config_follows_the_env_that_fit_is_given(tmp_path):
    config = load_config([*SMALL, "optim.lr=0.5"])
    config.seed, config.ppo.gamma, config.env.kwargs["n"] = 7, 0.5, 2
    run = fit(config, env=lambda n: Counter(length=n), folder=tmp_path)
    saved = load_config(run.folder)
    assert (saved.seed, saved.ppo.gamma, saved.optim.lr, saved.net.kind) == (7, 0.5, 0.5, "mlp")
    assert (saved.env.id, saved.env.kwargs, run.summary["eval/return"]) == (None, {"n": 2}, 3)
    longer = load_config([f"resume={tmp_path}", "total_timesteps=384"])
    assert fit(longer, env=lambda n: Counter(length=n)).summary["step"] == 384
    with pytest.raises(ConfigError, match="names the env multi_snake, but fit was given another"):
        fit(tiny_config(), env=Yard)
    with pytest.raises(
        ConfigError, match=r"net\.d_model has no effect here, as the encoder is mlp"
    ):
        fit(load_config(["env=custom", "net.d_model=8"]), env=Counter)


@pytest.mark.parametrize(
    ("overrides", "kind"),
    [
        ("env=gymnasium env.id=FrozenLake-v1", "mlp"),
        ("env=gymnasium env.id=CartPole-v1 env.vectorized=true", "mlp"),
        ("env=gymnasium env.id=Pendulum-v1 net=roguenet net.d_model=16 net.n_head=2", "roguenet"),
        ("env=snake env.kwargs.observation=planes env.kwargs.grid_size=9", "cnn"),
        ("env=snake env.kwargs.observation=planes env.kwargs.grid_size=9 net=mlp", "mlp"),
        ("env=snake env.kwargs.observation=rays", "mlp"),
        ("env=gymnasium env.id=MiniGrid-DoorKey-5x5-v0 env.kwargs.max_steps=9", "cnn"),
        ("env=gymnasium env.id=MiniGrid-DoorKey-5x5-v0 net=mlp", "mlp"),
        ("env=snake net=mlp", "mlp"),
        ("recipe=sb3_snake", "mlp"),
        ("env=custom env.id=support.guests:Yard net=mlp", "mlp"),
    ],
)
def test_the_network_suits_the_env_and_loads_again(tmp_path, overrides, kind):
    run = fit(load_config([*SMALL, *overrides.split(), "eval.final_video=false"]), folder=tmp_path)
    assert load_config(tmp_path).net.kind == kind
    loaded = load_policy(tmp_path).network
    torch.testing.assert_close(loaded.state_dict(), run.policy.network.state_dict())
    again = load_config([*overrides.split()[:2], f"init_from={tmp_path}"])
    assert again.net == loaded.config


class Tiny(Encoder):
    def __init__(self, spaces, width=4):
        super().__init__()
        self.width, self.layer = width, torch.nn.Linear(len(spaces.global_features), width)

    def forward(self, context):
        hidden = self.layer(context.global_features)
        return context.per_frame(torch.nn.functional.dropout(hidden, 0.5, self.training))


class Bold(PPO):
    def __init__(self, *arguments, boost, **keywords):
        super().__init__(*arguments, **keywords)
        self.boost = boost

    def step(self, remaining):
        return super().step(remaining) | {"boost": self.boost}


class Idle(Learner):
    steps, total_steps, policy = 0, 2, None

    def __init__(self, config, env, compute):
        config = load_config([*TINY, "eval=quick"])
        self.policy = make_learner(config, env, compute).policy

    def step(self, remaining):
        self.steps += 1
        return {"remaining": np.float32(remaining), "other": torch.ones(())}

    def describe(self):
        return {}

    def state(self):
        return {"steps": torch.tensor(self.steps)}

    def restore(self, state):
        self.steps = int(state["steps"])


def test_a_users_encoder_trains_and_loads(tmp_path):
    own = f"net._target_={__name__}.Tiny", "net.kwargs.width=3"
    for count in "12":
        config = load_config([*SMALL, "env=custom", *own, f"rollout.processes={count}"])
        fit(config, env=Counter, folder=tmp_path / count)
    assert saved_weights(tmp_path / "1") == saved_weights(tmp_path / "2")
    assert load_policy(tmp_path / "1").network.encoder.layer.weight.shape == (3, 1)


@pytest.mark.parametrize(
    ("overrides", "metric", "values"),
    [(["Bold", "learner.kwargs.boost=2"], "boost", [2] * 5), (["Idle"], "remaining", [1, 0.5])],
)
def test_a_users_learner_runs_in_the_loop(tmp_path, overrides, metric, values):
    fit(tiny_config(f"learner._target_={__name__}.{overrides[0]}", *overrides[1:]), folder=tmp_path)
    assert [line[metric] for line in logged(tmp_path)] == values


@pytest.mark.parametrize("key", ["net", "learner"])
def test_a_target_must_be_the_right_kind_of_class(tmp_path, key):
    config = load_config([*SMALL, "env=bandit", "recipe=none", f"{key}._target_=subprocess.Popen"])
    with pytest.raises(ConfigError, match="Popen is not a subclass"):
        fit(config, folder=tmp_path)


def test_code_that_comes_with_a_run_is_never_imported(tmp_path, monkeypatch):
    run, name = tmp_path / "theirs", "theirs.payload"
    fit(tiny_config(), folder=run)
    (run / "payload.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    config, latest = yaml.safe_load((run / "config.yaml").read_text()), run / "checkpoints/latest"
    config["env"] |= {"kind": "gymnasium", "id": f"{name}:Env-v0"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    policy = json.loads((latest / "policy.json").read_text())
    policy["net"] |= {"kind": "custom", "_target_": f"{name}.Net"}
    (latest / "policy.json").write_text(json.dumps(policy))
    for opening in (
        lambda: load_config(run),
        lambda: load_config([f"resume={run}"]),
        lambda: load_config([f"init_from={run}"]),
        lambda: experiments.load_policy(latest),
    ):
        with pytest.raises((ConfigError, OSError), match="code lies in the run folder itself"):
            opening()


@pytest.mark.parametrize("picture", [np.full((4, 4), 0.5), None])
def test_neither_an_endless_env_nor_its_picture_fails_a_finished_run(tmp_path, capsys, picture):
    class Endless(Counter):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

        def render(self):
            return picture.copy()

    config = load_config([*SMALL, "eval.steps=auto", "eval.episodes=1"])
    summary = fit(config, env=lambda: Endless(length=-1), folder=tmp_path).summary
    assert (summary["eval/cut"], summary["eval/length"]) == (1, 1000)
    assert (tmp_path / "final.gif").exists() == (picture is not None)
    assert ("no video" in capsys.readouterr().err) == (picture is None)


def faulty(fault, *others):
    own = "env=custom", "env.id=support.guests:Faulty", f"env.kwargs.fault={fault}"
    return [*SMALL, *own, "eval.steps=2", "eval.episodes=1", *others]


@pytest.mark.parametrize(
    ("fault", "others", "message"),
    [
        ("raises", "rollout.processes=1 threads=2", "no such lever"),
        ("quits", "rollout.processes=1", "SystemExit: 3"),
        ("exits", "rollout.processes=2 rollout.groups=2 threads=2", "worker"),
        ("hangs", "env.timeout=3", "env.timeout=3"),
    ],
)
def test_a_failing_env_leaves_a_checkpoint_and_no_process(
    tmp_path, monkeypatch, capsys, fault, others, message
):
    monkeypatch.chdir(tmp_path)
    before = psutil.Process().children()
    with pytest.raises(EnvError, match=f"(?s){message}.*Saved at 192 frames"):
        fit(load_config(faulty(fault, *others.split())), folder="run")
    assert set(psutil.Process().children()) <= set(before)
    (tmp_path / "cure").touch()
    fit(load_config(["resume=run"]))
    assert "8 could not go on" in capsys.readouterr().out
    assert [line["step"] for line in logged(tmp_path / "run")] == [64, 128, 192, 256, 320]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only a time-out ends a hung worker")
def test_hung_workers_end_with_a_killed_trainer(tmp_path):
    arguments = faulty("hangs", "rollout.processes=2", "rollout.groups=2", "threads=2")
    with psutil.Popen(command(*arguments), cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert any(b"hanging" in line for line in process.stdout)
        family = process.children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(family, timeout=3)
    assert len(family) == 3
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []


def test_ctrl_c_with_workers_gives_one_message_and_a_checkpoint(tmp_path):
    arguments = command(*YARD, "rollout.processes=2", "total_timesteps=1e8", "hydra.run.dir=run")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(arguments, cwd=tmp_path, **pipes) as process:
        assert any("frames/s" in line for line in process.stdout)
        for member in (process, *process.children()):
            member.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert (process.returncode, len(errors.splitlines())) == (130, 1)
    assert (tmp_path / "run/checkpoints/latest").is_dir()
