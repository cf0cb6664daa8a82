"""Slips that users make around a run. Each is named, and costs no work."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

import envs
from agents.learner import Learner
from agents.nets.encoder import Encoder
from envs.config import EnvConfig
from envs.errors import ConfigError, EnvError, UserError
from envs.factory import EnvFactory
from experiments import fit, load_config
from experiments.evaluate import Request, evaluate
from support.guests import Yard
from support.hosts import hosted, play
from support.runs import DIAL, TINY, logged, run_command, saved_weights, tiny_config

SMALL = [x for x in TINY if not x.startswith(("env=", "net."))]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return fit(tiny_config(), folder=tmp_path_factory.mktemp("finished")).folder


def test_a_misspelt_curriculum_is_saved_with_workers(tmp_path):
    config = load_config([*SMALL, "env=custom", "rollout.processes=3"])
    with pytest.raises(EnvError, match=r"no attribute 'levle'.*\nSaved at 64"):
        fit(config, env=Yard, folder=tmp_path, on_update=lambda _: {"levle": 2})


def test_a_failing_callback_is_saved_and_resumes_exactly(tmp_path, finished):
    with pytest.raises(KeyError):
        fit(tiny_config("threads=2"), folder=tmp_path, on_update=lambda x: x["eval/return"])
    assert json.loads((tmp_path / "checkpoints/latest/checkpoint.json").read_text())["step"] == 64
    assert (tmp_path / "error.txt").read_text() == "KeyError: 'eval/return'\n"
    assert saved_weights(fit(load_config([f"resume={tmp_path}"])).folder) == saved_weights(finished)


def test_a_callback_that_exits_is_saved(tmp_path):
    with pytest.raises(SystemExit):
        fit(tiny_config(), folder=tmp_path, on_update=lambda _: sys.exit())
    assert (tmp_path / "checkpoints/latest").exists()


@pytest.mark.parametrize("lost", [(), ("summary.json",)], ids=["finished", "unfinished"])
def test_a_run_whose_checkpoints_were_deleted_keeps_its_results(tmp_path, finished, lost):
    left_out = shutil.ignore_patterns("step-*", "latest", "best", *lost)
    run = shutil.copytree(finished, tmp_path / "run", ignore=left_out)
    with pytest.raises(ConfigError, match="has lost its checkpoints"):
        fit(load_config([f"resume={run}"]))
    assert logged(run) == logged(finished)


def test_a_resumed_run_cannot_move(tmp_path, finished):
    with pytest.raises(ConfigError, match="a resumed run stays in"):
        fit(load_config([f"resume={finished}"]), folder=tmp_path)


def test_weights_that_do_not_fit_name_their_setting(tmp_path, finished):
    with pytest.raises(ConfigError, match=r"need net\.d_model=16$"):
        fit(tiny_config(f"init_from={finished}", "net.d_model=32"), folder=tmp_path)


@pytest.mark.parametrize(
    "file", ["summary.json", *[f"checkpoints/latest/policy.{x}" for x in ("json", "safetensors")]]
)
def test_scores_never_replace_a_runs_files(finished, file):
    with pytest.raises(ConfigError, match=r"belongs to a run|must name a \.json"):
        evaluate(Request(checkpoint=str(finished), out=str(finished / file)))


def test_a_capture_that_got_no_frame_says_so(tmp_path, finished, capsys):
    capture = {"capture": str(tmp_path / "demo"), "capture_samples_subsample": 10**9}
    evaluate(Request(checkpoint=str(finished), episodes=1, **capture))
    assert " 0 frames" in capsys.readouterr().out


@pytest.mark.parametrize("env", [None, Yard])
def test_a_misspelt_attribute_of_a_config_is_refused(tmp_path, env):
    config = load_config([*SMALL, "env=custom" if env else "env=xor"])
    config.optim.lrr = 0.5
    with pytest.raises(ConfigError, match=r"Did you mean optim\.lr\?"):
        fit(config, env=env, folder=tmp_path)
    with pytest.raises(ConfigError, match="expected a load_config"):
        fit(["env=xor"], env=env)


def test_a_sweep_names_a_metric_that_no_run_has(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=":")
    result = run_command("-m", *DIAL, "hydra.sweeper.metric=eval/retrun", cwd=tmp_path)
    assert (result.returncode, "no run has a figure eval/retrun" in result.stderr) == (2, True)


class Sloppy(Encoder):
    def __init__(self, spaces, slip):
        super().__init__()
        self.slip, self.width = slip, 8 + (slip == "width")
        self.layer = torch.nn.LazyLinear(8) if slip == "lazy" else torch.nn.Linear(4, 8)

    def forward(self, context):
        vectors = self.layer(context.global_features)
        return vectors if self.slip == "bare" else context.per_frame(vectors)


@pytest.mark.parametrize(
    ("slip", "message"),
    [("bare", "must return an Encoding"), ("width", "has width=9"), ("lazy", "has lazy layers")],
)
def test_an_encoders_slips_are_named(tmp_path, monkeypatch, slip, message):
    monkeypatch.setattr("agents.nets.bodies.Sloppy", Sloppy, raising=False)
    net = "net._target_=agents.nets.bodies.Sloppy", f"net.kwargs.slip={slip}"
    with pytest.raises(ConfigError, match=message):
        fit(load_config([*SMALL, "env=gymnasium", "env.id=CartPole-v1", *net]), folder=tmp_path)


@pytest.mark.parametrize(
    ("fields", "name"), [({"reward": None}, "reward"), ({"metrics": {"a": [1, 2]}}, "a")]
)
def test_a_figure_that_is_no_number_is_named(fields, name):
    class Vague(envs.Env):
        spaces = envs.Spaces(global_features=["x"], actions={"a": envs.Categorical(["0"], True)})

        def reset(self, rng):
            return envs.Observation(global_features=[0])

        def step(self, actions):
            return envs.Observation(global_features=[0], **fields)

    with pytest.raises(EnvError, match=f"'{name}' must be one number"):
        play(hosted(Vague, 1), 1)


def test_labels_are_names_and_not_their_number():
    with pytest.raises(EnvError, match="must be a list of names, not 3"):
        envs.Categorical(3)


class Bare(Learner):
    steps = total_steps = 1

    def __init__(self, config, env, compute):
        pass


def test_a_learner_is_told_what_it_lacks(tmp_path):
    with pytest.raises(ConfigError, match="must define policy, describe, step, state, restore"):
        fit(tiny_config(f"learner._target_={__name__}.Bare"), folder=tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.Prompt("q", "yes"), "choices must list strings"),
        (lambda: envs.Prompt("q", [1, 2]), "choices must list strings"),
        (lambda: envs.Prompt([{"role": "user"}]), "must be one string"),
        (lambda: envs.Outcome(None), "'reward' must be one number"),
        (lambda: envs.Outcome(1, {"kind": "easy"}), "'kind' must be one number"),
    ],
)
def test_a_malformed_prompt_or_outcome_is_refused(make, message):
    assert envs.Prompt("q", np.array(["a", "b"])).choices == ["a", "b"]
    with pytest.raises(EnvError, match=message):
        make()


@pytest.mark.parametrize(("state", "message"), [({"n": [0]}, "one number"), ({"m": 0}, "no attr")])
def test_a_tasks_state_is_tried_before_training(state, message):
    task = type("Task", (envs.TextTask,), {"n": 0, "state": lambda _: state})
    with pytest.raises(UserError, match=message):
        EnvFactory(EnvConfig(kind="custom", id=None), task).task()


def test_a_metric_never_replaces_the_saved_reply_or_reward(tmp_path):
    envs.TextTask().save(envs.Prompt("q"), "a", envs.Outcome(1, {"reward": 7, "n": 2}), tmp_path)
    saved = json.loads((tmp_path / "games.jsonl").read_text())
    assert saved == {"prompt": "q", "reply": "a", "reward": 1, "n": 2}


def test_a_run_finds_its_trace_from_anywhere_and_notices_a_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.csv").write_text("cpu_milli,memory_mib,gpu\n8000,4096,2")
    (tmp_path / "p.csv").write_text(pods := "cpu_milli,memory_mib,num_gpu,gpu_milli\n10,10,1,500")
    files = "env.kwargs={nodes:n.csv,pods:p.csv}"
    run = fit(load_config([*SMALL, "env=cluster_trace", files]), folder=tmp_path / "run").folder
    monkeypatch.chdir(run)
    assert fit(load_config([f"resume={run}", "total_timesteps=384"])).summary["step"] == 384
    (tmp_path / "p.csv").write_text(pods.replace("500", "250"))
    with pytest.raises(UserError, match=r"p\.csv has changed"):
        fit(load_config([f"resume={run}"]))
    (tmp_path / "p.csv").write_text(f'"Prod" pods\n{pods}')
    with pytest.raises(ConfigError, match="row 1: see its quotes"):
        load_config([f"resume={run}"])


@pytest.mark.parametrize("job", ["treasure_hunt max_steps", "heuristic_fragmentation ticks"])
def test_an_endless_limit_is_refused(job):
    env, key = job.split()
    with pytest.raises(ConfigError, match=f"{key} must be from"):
        load_config([f"env={env}", f"env.kwargs.{key}={10**20}"])
