import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from agents.compute import Compute
from agents.learner import DivergenceError
from agents.replicas import on_all_cores
from agents.team import Team
from envs.errors import ConfigError, EnvError
from envs.snake.multi import MultiSnake
from envs.tasks.grids import MineSweeper
from support.builders import GRID, PROJECTED, TRANSLATION, make_ppo, scrambled, weights
from support.worlds import Probe, RandomWorld

RICH_NET = {"relpos_encoding": GRID, "readout": "actors"}
SNAKE_NET = {"relpos_encoding": GRID | {"exclude_entities": []}}


def trained(env, updates=60, **ppo):
    optim = {"lr": 0.01, "update_epochs": 2}
    learner = make_ppo(env, net={"n_layer": 0}, ppo={"ent_coef": 0.0, **ppo}, optim=optim)
    for update in range(updates):
        learner.step(1 - update / updates)
    return learner.policy


def whole_gradient(learner, rollout=None):
    rollout = rollout or learner.collector.collect()
    return learner.gradient(
        rollout, learner.estimate(rollout), np.arange(len(rollout.loads)), 0.1, 0
    )


@pytest.mark.parametrize(("ending", "value"), [("terminated", 1.25), ("truncated", 2.0)])
@pytest.mark.parametrize("gae", [True, False])
def test_only_termination_ends_the_return(ending, value, gae):
    # 1 a step at gamma 0.5 is worth 2 for ever, and 1.5 or 1 in the two steps of an episode.
    env = Probe(8, reward=lambda x, action: 1, length=2, ending=ending)
    policy = trained(env, gamma=0.5, gae=gae, gae_lambda=1.0)
    assert policy.values(env.observe()).mean() == pytest.approx(value, abs=0.05)


def test_values_discount_a_late_reward():
    env = Probe(8, reward=lambda x, action: x, feature=lambda age, _: age, length=2)
    assert trained(env, gamma=0.5).values(env.observe())[0] == pytest.approx(0.5, abs=0.05)


def test_the_policy_follows_a_cue_far_from_zero():
    env = Probe(32, reward=lambda x, a: x - 100 == a, feature=lambda _, rng: 100 + rng.integers(2))
    actions, obs = trained(env, updates=15).act, env.observe()
    assert actions(obs)["pick"].tolist() == (obs.entities.features[:, 0] - 100).tolist()


@pytest.mark.parametrize("groups", [1, 2])
def test_truncation_bootstraps_from_the_final_frame(groups, device):
    env = Probe(4, lambda x, action: 0, lambda age, _: age, length=3, ending="truncated")
    learner = make_ppo(env, steps=7, groups=groups, compute=Compute(device=device, graphs=True))
    scrambled(learner.network.value.cpu()).to(device)
    steps, by_age = learner.collector.collect().transitions, []
    for age in range(4):
        env.state["age"][:] = age
        by_age.append(learner.policy.values(env.observe())[0])
    np.testing.assert_allclose(steps.value[:, 3], np.take(by_age, [0, 1, 2, 0, 1, 2, 0]), atol=1e-5)
    np.testing.assert_allclose(
        steps.next_value[:, 3], np.take(by_age, [1, 2, 3, 1, 2, 3, 1]), atol=1e-5
    )


@pytest.mark.parametrize(
    "net", [RICH_NET, {"relpos_encoding": PROJECTED, "translation": TRANSLATION}]
)
def test_every_ratio_is_one_before_the_first_step(net, device):
    compute = Compute(device=device, graphs=device.type == "cuda")
    learner = make_ppo(RandomWorld(8), net=net, groups=2, optim={"lr": 0.01}, compute=compute)
    for _ in range(3):
        learner.step(1.0)
    store = learner.collector.collect().store
    old = store.take(np.random.default_rng(0).permutation(32))
    for name, new in learner.network(old.frames, compute).actions.items():
        change = new.actors.masked(new.score(old.taken[name].choice)[0] - old.taken[name].log_prob)
        assert change.abs().max() < 1e-5


@pytest.mark.parametrize("change", [{"micro_bs": 5}, {"micro_bs": 1}, {"graphs": True}])
def test_chunks_and_rounded_sizes_change_only_rounding(change, device):
    def gradient(graphs=False, **optim):
        compute = Compute(device=device, graphs=graphs)
        learner = make_ppo(RandomWorld(8), net=RICH_NET, optim=optim, compute=compute)
        learner.step(1.0)
        return whole_gradient(learner)

    torch.testing.assert_close(gradient(**change), gradient(), rtol=1e-3, atol=1e-5)


def test_the_size_of_the_team_changes_no_bit(monkeypatch):
    monkeypatch.setattr("agents.compute._WORTH_SHARING", 1)
    monkeypatch.setattr("agents.compute._CPU_CHUNK", 20_000)

    def result(size, fork):
        compute, net = Compute(team=Team(size)), RICH_NET | {"attn_pdrop": 0.1}
        learner = make_ppo(RandomWorld(8), net=net, groups=4, compute=compute)
        with on_all_cores(compute if fork else Compute(), learner) as (learner,):
            for _ in range(2):
                learner.step(1.0)
            return weights(learner), learner.state()

    for size, fork in ((2, True), (3, True), (2, False)):
        torch.testing.assert_close(result(size, fork), result(1, False), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("rich", [False, True])
def test_graphs_replay_what_eager_calls_compute(rich, monkeypatch):
    def result(threads):
        compute = Compute(device=torch.device("cuda"), graphs=True, team=Team(threads))
        env, net = (RandomWorld(16), RICH_NET) if rich else (MultiSnake(256), SNAKE_NET)
        optim, net = {"kind": "muon", "bs": 64 if rich else 512}, net | {"resid_pdrop": 0.1}
        learner = make_ppo(env, net=net, optim=optim, steps=8, groups=2, compute=compute)
        for _ in range(4):
            learner.step(1.0)
        return weights(learner)

    replayed = result(2)
    monkeypatch.setattr(
        Compute, "replayed", lambda self, f: lambda x, *rest: f(self.upload(x), *rest)
    )
    torch.testing.assert_close(replayed, result(1), rtol=0, atol=0)


@pytest.mark.gpu
def test_an_update_waits_for_the_gpu_only_at_its_end():
    compute = Compute(device=torch.device("cuda"), graphs=True)
    learner = make_ppo(MultiSnake(256), net=SNAKE_NET, compute=compute)
    rollout = learner.collector.collect()
    torch.cuda.set_sync_debug_mode("error")
    try:
        totals = [whole_gradient(learner, rollout) for _ in range(3)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(totals[0], totals[2])


def test_a_restored_learner_goes_on_exactly(device):
    def fresh():
        compute = Compute(device=device, graphs=device.type == "cuda")
        settings = {"ppo": {"scale_returns": True}, "optim": {"kind": "muon", "bs": 32}}
        return make_ppo(MultiSnake(16), net=SNAKE_NET, groups=2, compute=compute, **settings)

    unbroken, resumed = fresh(), fresh()
    for _ in range(2):
        unbroken.step(0.5)
    resumed.network.load_state_dict(unbroken.network.state_dict())
    resumed.restore(unbroken.state())
    for _ in range(2):
        assert resumed.step(0.5)["episode/return"] == unbroken.step(0.5)["episode/return"]
    assert torch.equal(weights(resumed), weights(unbroken))


def test_two_ranks_give_the_gradient_of_one():
    barrier, posted = threading.Barrier(2, timeout=60), [None, None]

    def rank(number):
        def all_reduce(tensor):
            posted[number] = tensor
            barrier.wait()
            total = posted[0] + posted[1]
            barrier.wait()
            return total

        with building:
            learner = make_ppo(RandomWorld(4), net=RICH_NET, first_env=4 * number)
        learner.network.load_state_dict(single.network.state_dict())
        learner.all_reduce = all_reduce
        return whole_gradient(learner)

    single, building = make_ppo(RandomWorld(8), net=RICH_NET), threading.Lock()
    scrambled(single.network)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(rank, range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, whole_gradient(single), rtol=1e-4, atol=1e-5)


def test_the_last_frames_of_terminated_episodes_are_never_evaluated():
    env = MineSweeper(32, nrobots=1, max_steps=2)  # those frames lack the robot
    net = {"translation": {"reference_entity": "Robot", "position_features": ["x", "y"]}}
    steps = make_ppo(env, net=net).collector.collect().transitions
    assert (steps.terminated.any(1) & steps.truncated.any(1)).any()


def test_muon_without_blocks_is_refused():
    with pytest.raises(ConfigError, match="set optim=adamw"):
        make_ppo(RandomWorld(2), net={"n_layer": 0}, optim={"kind": "muon"})


def test_the_kl_stop_checks_every_batch_before_stepping():
    def steps(target_kl):
        optim = {"lr": 0.05, "bs": 8, "update_epochs": 2}
        learner = make_ppo(RandomWorld(8), ppo={"target_kl": target_kl}, optim=optim)
        return learner.step(1.0)["optim/steps"], int(learner.descent.optimizers[0].count)

    assert steps(1e-9) == (1, 1)
    assert steps(1e9) == steps(None) == (8, 8)


def test_a_leftover_frame_joins_near_equal_batches(monkeypatch):
    learner, sizes = make_ppo(RandomWorld(13), steps=5, optim={"bs": 64, "update_epochs": 1}), []
    gradient = learner.gradient
    monkeypatch.setattr(learner, "gradient", lambda *x: (sizes.append(x[2]), gradient(*x))[1])
    learner.step(1.0)
    assert [len(batch) for batch in sizes] == [33, 32]
    assert sorted(np.concatenate(sizes)) == list(range(65))
    assert weights(learner).isfinite().all()


def test_the_learning_rate_warms_up_then_falls_to_zero():
    def rates(**optim):
        learner = make_ppo(Probe(2, lambda x, a: a), optim={"lr": 1e-3, **optim}, total_steps=32)
        return [learner.step(1 - update / 4)["optim/lr"] * 1e3 for update in range(4)]

    assert rates() == pytest.approx([1, 0.75, 0.5, 0.25])
    assert rates(anneal_lr=False) == pytest.approx([1, 1, 1, 1])
    assert rates(lr_warmup_steps=16) == pytest.approx([0.5, 1, 1, 0.5])


@pytest.mark.parametrize(
    ("section", "setting"),
    [
        *[("ppo", {name: False}) for name in ("gae", "norm_adv", "clip_vloss", "anneal_entropy")],
        *[("ppo", {n: 0.01}) for n in ("gamma", "gae_lambda", "clip_coef", "vf_coef", "ent_coef")],
        ("ppo", {"scale_returns": True}),
        *[("optim", {n: 0.002}) for n in ("lr", "muon_lr", "weight_decay", "max_grad_norm")],
        ("optim", {"kind": "adamw"}),
        ("optim", {"update_epochs": 2}),
    ],
    ids=str,
)
def test_each_setting_changes_training(section, setting):
    def result(**changes):
        settings = {"ppo": {}, "optim": {"kind": "muon", "lr": 0.1}}
        settings[section] |= changes
        learner = make_ppo(RandomWorld(4), net={"n_layer": 1}, **settings)
        learner.step(0.5)
        return weights(learner)

    assert not torch.equal(result(), result(**setting))


def test_a_value_network_has_its_own_settings_and_gradient():
    def policy_weights(vf_coef):
        ppo, optim = {"vf_coef": vf_coef}, {"max_grad_norm": 0.01}
        learner = make_ppo(
            RandomWorld(4), vf_net={"pooling": "mean", "n_layer": 1}, ppo=ppo, optim=optim
        )
        learner.step(1.0)
        assert len(learner.network.value_encoder.blocks) == 1
        return [optimizer.weights for optimizer in learner.descent.optimizers]

    (policy, value), (same_policy, other_value) = policy_weights(0.5), policy_weights(0.0)
    assert torch.equal(policy, same_policy)
    assert not torch.equal(value, other_value)


def test_rollouts_without_decisions_still_learn_values():
    class Idle(Probe):
        def show(self, envs):
            batch = super().show(envs)
            nobody = batch.entities.where(np.zeros(len(envs), bool))
            return batch._replace(choices={"pick": batch.choices["pick"]._replace(actors=nobody)})

    metrics = make_ppo(Idle(4, lambda x, action: 1), ppo={"target_kl": 0.01}).step(1.0)
    assert (metrics["loss/policy"], metrics["ppo/kl"], metrics["optim/steps"]) == (0, 0, 3)
    assert 0.4 < metrics["loss/value"] < 0.5


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"reward": lambda x, a: math.nan}, EnvError, "env 0 at step 1 gave the reward nan"),
        (
            {"feature": lambda age, _: [0, math.inf][age]},
            EnvError,
            "inf as the feature 'x' of Cue 0",
        ),
        ({"reward": lambda x, a: 1e30}, DivergenceError, "loss/value is (inf|nan)"),
    ],
)
def test_non_finite_numbers_stop_training_with_the_cause(settings, error, message):
    learner = make_ppo(Probe(2, **{"reward": lambda x, a: 0, **settings}))
    with pytest.raises(error, match=message):
        learner.step(1.0)


def test_a_last_step_that_overflows_is_caught_before_any_checkpoint():
    learner = make_ppo(Probe(2, lambda x, a: a), optim={"lr": 1e39, "update_epochs": 1})
    with pytest.raises(DivergenceError, match="largest_weight is"):
        learner.step(1.0)
