"""Recording frames, and cloning them."""

import numpy as np
import pytest

from envs.captures import Capture, CaptureError, write_part
from envs.errors import ConfigError
from experiments import fit, load_config
from experiments.evaluate import Request, evaluate
from support.runs import TINY, Crash, crash_if, logged, saved_weights, tiny_config

SMALL = [x for x in TINY if not x.startswith(("env=", "net."))]
YARD = ["env=custom", "env.id=support.guests:Yard", "net.d_model=16", "net.n_head=2"]
CLONE = ["net.d_model=16", "net.n_head=2", "device=cpu", "eval.final_video=false", "threads=1"]


def test_a_capture_holds_what_happened_and_changes_nothing(tmp_path):
    fit(tiny_config(), folder=tmp_path / "plain")
    fit(tiny_config("capture_samples=100", "capture_logits=true"), folder=tmp_path / "run")
    assert saved_weights(tmp_path / "run") == saved_weights(tmp_path / "plain")
    capture = Capture(tmp_path / "run")
    samples = capture.read()
    assert ([part.obs.size for part in capture], capture.size) == ([64, 36], 100)
    assert (samples.time * 8 + samples.env).tolist() == list(range(100))
    assert np.exp(samples.logits["move"]).sum(1) == pytest.approx(1, abs=1e-5)
    heads = samples.obs.entities.features[samples.obs.entities.kinds == 0, :2]
    moves = np.array([[0, 1], [0, -1], [-1, 0], [1, 0]])[samples.actions["move"]]
    assert ((heads + moves)[:-8] == heads[8:]).all(1)[~samples.terminated[:-8]].all()


def test_subsampling_is_even_and_depends_on_no_core(tmp_path):
    def frames(threads):
        own = "capture_samples=1e4", "capture_samples_subsample=4", "rollout.groups=4"
        run = fit(tiny_config(*own, f"threads={threads}"), folder=tmp_path / str(threads))
        return Capture(run.folder).read()

    np.testing.assert_equal(samples := frames(1), frames(3))
    assert 55 < samples.obs.size < 105


def test_each_evaluation_adds_its_own_file(tmp_path):
    own = "eval.capture_samples=1000", "eval.capture_logits=true", "eval.interval=192"
    run = fit(tiny_config(*own), folder=tmp_path)
    _, last = Capture(tmp_path / "captures/eval")
    assert last.obs.size == 4 * run.summary["eval/length"]
    assert last.reward.sum() == pytest.approx(4 * run.summary["eval/return"])
    assert (last.logits["move"].argmax(1) == last.actions["move"]).all()


def test_what_is_no_capture_is_named(tmp_path):
    with pytest.raises(CaptureError, match="holds no capture"):
        Capture(tmp_path)
    fit(tiny_config("capture_samples=9"), folder=tmp_path)
    for overrides, message in (("env=xor", "other entities"), ("clone.loss=logits", "with logits")):
        with pytest.raises(ConfigError, match=message):
            base = [] if "env" in overrides else ["env=multi_snake"]
            fit(load_config([*base, overrides, f"clone.capture={tmp_path}", "device=cpu"]))
    part = next(tmp_path.glob("captures/train/step-*"))
    for data, cause in ((part.read_bytes()[:-1] + b"\1", "it is damaged"), (b"rubbish", "header")):
        part.write_bytes(data)
        with pytest.raises(CaptureError, match=rf"cannot read .*step-000000000064.*{cause}"):
            Capture(tmp_path).read()


def test_a_clone_of_a_baseline_plays_like_it(tmp_path):
    demo = str(tmp_path / "demo")
    evaluate(Request(baseline="greedy", env={"id": "multi_snake"}, episodes=300, capture=demo))
    own = "env=multi_snake", "algo=clone", f"clone.capture={demo}", "clone.epochs=4", "optim.bs=256"
    run = fit(load_config([*own, *CLONE, "eval.episodes=100"]), folder=tmp_path / "run")
    held = [line["loss/holdout"] for line in logged(run.folder) if "loss/holdout" in line]
    assert len(held) == 4 and held[-1] < 0.3  # 1.39 at random
    assert run.summary["eval/return"] > 0.6  # 0.01 at random


@pytest.mark.parametrize("loss", ["actions", "logits"])
def test_cloning_takes_every_kind_of_action_and_resumes_exactly(tmp_path, loss):
    recording = "capture_samples=320", "capture_logits=true", "optim.lr=0.05"
    fit(load_config([*YARD, *SMALL, *recording]), folder=tmp_path / "teacher")
    own = f"clone={{capture:'{tmp_path / 'teacher'}',loss:{loss},epochs:6}}", "optim.bs=16"
    config = load_config([*YARD, *CLONE, *own, "eval.episodes=1", "checkpoint.interval=1"])
    whole = fit(config, folder=tmp_path / "whole")
    with pytest.raises(Crash):
        fit(config, folder=tmp_path / "parts", on_update=crash_if(lambda step: step >= 700))
    fit(load_config([f"resume={tmp_path / 'parts'}"]))
    assert saved_weights(tmp_path / "parts") == saved_weights(whole.folder)
    first, *_, last = (line["loss/clone"] for line in logged(whole.folder))
    assert 0 < last < first


def test_a_full_capture_holds_the_first_episodes_however_they_were_played(tmp_path):
    def frames(name, **settings):
        folder = str(tmp_path / name)
        evaluate(
            Request(
                baseline="greedy",
                env={"id": "multi_snake"},
                episodes=20,
                capture=folder,
                **settings,
            )
        )
        return Capture(folder).read()

    first = frames("all").select(np.arange(200))
    assert (np.diff(first.env) >= 0).all() and first.terminated.sum() == first.env[-1] > 0
    for count in (1, 3, 20):
        np.testing.assert_equal(frames(str(count), capture_samples=200, num_envs=count), first)
    first.actions["move"][5] = -1
    write_part(tmp_path / "all", 0, Capture(tmp_path / "all").spaces, first)
    with pytest.raises(CaptureError, match="of 'move' do not fit"):
        Capture(tmp_path / "all").read()


def test_cloning_and_ppo_hand_a_policy_to_and_fro_with_a_value_network(tmp_path):
    env, frozen = ["env=gymnasium", "env.id=CartPole-v1", "eval=none"], ["optim.lr=0", "device=cpu"]
    sizes = [x for x in SMALL if not x.startswith("eval.")]
    first = fit(load_config([*env, *sizes, "capture_samples=99"]), folder=tmp_path / "a")
    own = f"init_from={first.folder}", f"clone.capture={first.folder}"
    clone = fit(load_config([*env, *frozen, *own]), folder=tmp_path / "b")
    own = f"init_from={clone.folder}", "vf_net.hidden=[8]"
    last = fit(load_config([*env, *sizes, *frozen, *own]), folder=tmp_path / "c")
    weights = [run.policy.network.heads[0].logits.weight.tolist() for run in (first, clone, last)]
    assert weights[0] == weights[1] == weights[2] and last.policy.network.value_encoder.width == 8
