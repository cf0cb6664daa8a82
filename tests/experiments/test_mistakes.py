"""Slips that users make around a run. Each is named, and costs no work."""

import json
import shutil

import pytest
import torch

import envs
from agents.nets.encoder import Encoder
from envs.errors import ConfigError, EnvError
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


def test_a_finished_run_without_checkpoints_keeps_its_results(tmp_path, finished):
    run = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    (run / "checkpoints").mkdir()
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
