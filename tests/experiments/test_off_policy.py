"""DQN and MuZero, mostly through whole runs."""

import numpy as np
import pytest
import torch

import envs
from agents.compute import Compute
from agents.dqn.values import best, huber, q_backward, q_of
from agents.learner import nested
from agents.muzero.config import BodyConfig, MuZeroConfig
from agents.muzero.model import Model
from agents.muzero.policy import SearchPolicy
from agents.muzero.quick_step import quick_step
from agents.muzero.support import centres, two_hot, unsquash
from agents.nets.bodies import MLP
from agents.nets.config import NetConfig
from agents.nets.encoder import Encoder
from agents.replay.buffer import ENDED
from envs.captures import Capture
from envs.errors import UserError
from envs.factory import EnvFactory
from envs.snake.views import RAY_SPACES
from experiments import fit, load_config, load_policy
from experiments.learners import make_learner
from experiments.playing import Playing
from support.runs import Crash, crash_if, logged, saved_weights

ALGOS = pytest.mark.parametrize("algo", ["dqn", "muzero"])
SMALL = [
    *(
        "rollout.num_envs=8",
        "rollout.steps=8",
        "optim.bs=32",
        "replay.min_fill=64",
        "replay.ratio=4",
    ),
    *(
        "device=cpu",
        "threads=1",
        "rollout.processes=1",
        "quiet=true",
        "eval.episodes=4",
        "eval.steps=30",
    ),
]
SNAKE = [
    *SMALL,
    "env=snake",
    "env.kwargs.grid_size=5",
    "net=roguenet",
    "net.d_model=16",
    "net.n_head=2",
]


class Drip(envs.Env):
    """Pays 1 a step, and is cut or ends after two."""

    spaces = envs.Spaces(global_features=["x"], actions={"a": envs.Categorical(["0", "1"], True)})

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, rng):
        self.steps = 0
        return envs.Observation(global_features=[0])

    def step(self, actions):
        self.steps += 1
        end = {"terminated" if self.ends else "truncated": self.steps == 2}
        return envs.Observation(global_features=[self.steps % 2], reward=1, **end)


class Trap(envs.Env):
    """The first move decides what the second pays. The best-looking option is masked."""

    spaces = envs.Spaces(
        global_features=["cue", "x"], actions={"a": envs.Categorical(["0", "1", "2"], True)}
    )

    def reset(self, rng):
        self.cue, self.first = int(rng.integers(2)), None
        return envs.Observation(
            global_features=[self.cue, 0], asks={"a": envs.Ask(allowed=[[True, True, False]])}
        )

    def step(self, actions):
        if self.first is None:
            self.first = int(actions["a"])
            assert self.first != 2
            return envs.Observation(global_features=[self.cue, 1 + self.first])
        return envs.Observation(
            global_features=[0, 0], reward=float(self.first == self.cue), terminated=True
        )


def learner_for(*overrides, compute=None):
    config = load_config(overrides)
    return make_learner(config, EnvFactory(config.env).open(8), compute or Compute())


@ALGOS
@pytest.mark.parametrize(("ends", "value"), [(False, 2), (True, 1.5)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(tmp_path, algo, ends, value):
    own = (
        f"{algo}.gamma=0.5",
        f"{algo}.target_interval=10",
        f"env.kwargs.ends={ends}",
        "optim.lr=0.01",
    )
    policy = fit(
        load_config(["env=custom", *SMALL, *own, "total_timesteps=4000"]), env=Drip, folder=tmp_path
    ).policy
    frames, _ = policy.network.prepare(
        EnvFactory(load_config(["env=custom"]).env, Drip).open(1).reset(np.zeros(1, np.uint64))
    )
    if algo == "dqn":
        found = policy.network(policy.compute.upload(frames), policy.compute).value.item()
    else:
        model = policy.network
        latent = model.represent(policy.compute.upload(frames), policy.compute)
        found = model.expected(model.predict(latent)[1]).item()
    assert found == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        "dqn={double:false,dueling:false,n_step:1}",
        "algo=dqn replay.prioritised=true dqn.tau=0.1 dqn.target_interval=1",
        "algo=muzero muzero.consistency_coef=1 optim.lr=0.002",
        "algo=muzero net=resnet muzero.search.kind=puct muzero.bootstrap=search "
        "muzero.dynamics._target_=agents.nets.bodies.ResNet muzero.dynamics.kwargs.blocks=1",
    ],
)
def test_a_delayed_reward_is_learned_under_a_mask(tmp_path, settings):
    config = load_config(
        [*SMALL, "optim.lr=0.005", *settings.split(), "total_timesteps=6000", "eval.episodes=20"]
    )
    assert fit(config, env=Trap, folder=tmp_path).summary["eval/return"] == 1


def test_dqn_selects_entities(tmp_path):
    own = (
        "env=cherry_pick",
        "algo=dqn",
        "env.kwargs.num_cherries=4",
        "net.d_model=16",
        "net.n_head=2",
    )
    config = load_config(
        [*SMALL, *own, "total_timesteps=4000", "optim.lr=0.005", "eval.episodes=100"]
    )
    assert fit(config, folder=tmp_path).summary["eval/return"] > 0.9


def test_dqns_arithmetic_by_hand():
    scores, options = (
        np.float32([1, 9, 3, 5, 6]),
        (np.array([3, 2]), np.array([1, 0, 1, 1, 1], bool)),
    )
    choice = best(scores, *options)
    assert choice.tolist() == [2, 1]
    assert q_of(choice, scores, np.float32([10, 20]), *options).tolist() == [11, 20.5]
    grads = q_backward(np.float32([2, 4]), choice, True, *options)
    assert [x.tolist() for x in grads] == [[-1, 0, 1, -2, 2], [2, 4]]
    assert [x.tolist() for x in huber(np.float32([0.5, -3]), 1.0)] == [[0.125, 2.5], [0.5, -1]]


@pytest.mark.parametrize(("latent", "bins", "hidden"), [(64, 51, [128]), (13, 8, [20, 9])])
def test_the_quick_step_imagines_what_plain_torch_does(latent, bins, hidden):
    body, rng = BodyConfig(kwargs={"hidden": hidden}), np.random.default_rng(0)
    config = MuZeroConfig(latent=latent, bins=bins, dynamics=body, prediction=body)
    model = Model(RAY_SPACES, NetConfig(kind="mlp"), config)
    for parameter in model.parameters():
        parameter.data = torch.tensor(rng.normal(0, 0.2, parameter.shape), dtype=torch.float32)
    inputs = rng.random((37, latent), np.float32), rng.integers(4, size=37)
    plain = SearchPolicy(model, Compute(fused=False)).step_function()(*inputs)
    for found, expected in zip(quick_step(model)(*inputs), plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


def test_two_hot_keeps_a_number():
    numbers, classes = np.float32([-499, -3, 0, 0.01, 8, 500]), centres(51, 500)
    weights = two_hot(numbers, classes)
    assert (np.count_nonzero(weights, 1) <= 2).all()
    assert (weights @ classes)[4] == pytest.approx(2.008, abs=1e-5)
    np.testing.assert_allclose(unsquash(weights @ classes), numbers, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("net", ["mlp", "roguenet"])
def test_dqns_quick_twins_learn_what_plain_torch_does(net):
    def learned(fused):
        learner = learner_for(
            *SMALL,
            "env=snake",
            f"net={net}",
            "algo=dqn",
            "total_timesteps=192",
            "dqn.target_interval=3",
            compute=Compute(fused=fused),
        )
        return learner.step(1.0)["loss/td"], learner.descent.optimizers[0].momentum

    torch.testing.assert_close(learned(True), learned(False), rtol=1e-2, atol=1e-5)


@ALGOS
def test_a_resumed_run_is_exact_on_any_cores_and_writes_only_new_frames(tmp_path, algo):
    settings = [
        *SNAKE,
        f"algo={algo}",
        "total_timesteps=4096",
        "replay.capacity=1500",
        "replay.prioritised=true",
    ]
    settings += [
        "checkpoint.interval=1024",
        "checkpoint.keep=null",
        "rollout.groups=2",
        "replay.ratio=1",
    ]
    whole = fit(load_config(settings), folder=tmp_path / "whole")

    with pytest.raises(Crash):
        fit(
            load_config([*settings, "threads=2"]),
            folder=tmp_path / "cut",
            on_update=crash_if(lambda step: step >= 3000),
        )
    resumed = fit(load_config([f"resume={tmp_path / 'cut'}"]))
    assert saved_weights(resumed.folder) == saved_weights(whole.folder)
    assert [x["optim/lr"] for x in logged(resumed.folder)] == [
        x["optim/lr"] for x in logged(whole.folder)
    ]
    pieces = list(resumed.folder.glob("checkpoints/step-*/*.piece.safetensors"))
    assert (len(pieces), len({x.stat().st_ino for x in pieces})) == (7, 4)


@ALGOS
def test_it_learns_on_each_device_and_can_be_captured(tmp_path, algo, device):
    settings = (
        f"algo={algo}",
        "total_timesteps=256",
        f"device={device}",
        "capture_samples=50",
        "capture_logits=true",
    )
    run = fit(load_config([*SNAKE, *settings]), folder=tmp_path)
    assert (run.policy.compute.device.type, logged(tmp_path)[-1]["optim/steps"]) == (
        device.type,
        24,
    )
    assert Capture(tmp_path / "captures/train").size == 50


def test_a_loaded_muzero_searches_unless_told_not_to(tmp_path):
    run = fit(load_config([*SNAKE, "algo=muzero", "total_timesteps=1024"]), folder=tmp_path / "run")
    batch = EnvFactory(load_config(run.folder).env).open(16).reset(np.arange(16, dtype=np.uint64))
    np.testing.assert_equal(load_policy(run.folder).logits(batch), run.policy.logits(batch))
    with Playing(checkpoint=str(run.folder), simulations=0).evaluator(episodes=1) as evaluator:
        unsearched = evaluator.player.logits(batch)["turn"]
    model = run.policy.network
    latent = model.represent(Compute().upload(model.prepare(batch)[0]), Compute())
    np.testing.assert_allclose(
        unsearched, model.predict(latent)[0].log_softmax(1).detach(), atol=1e-5
    )
    assert abs(unsearched - run.policy.logits(batch)["turn"]).max() > 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env=gymnasium env.id=Pendulum-v1 algo=dqn", "is continuous"),
        ("env=minesweeper algo=dqn", "actors, and DQN and MuZero need one|has 2 actions"),
        ("env=cherry_pick algo=muzero", "no entities to select"),
        ("algo=dqn ppo.gamma=0.5", "the algorithm is dqn"),
        ("algo=dqn net@vf_net=mlp", "the algorithm is dqn"),
        ("algo=ppo dqn.gamma=0.5", "go together with algo=dqn"),
        ("algo=dqn replay.alpha=0.5", "prioritised is false"),
        ("algo=muzero muzero.search.c_puct=2", "the search is gumbel"),
        ("algo=dqn replay.min_fill=9000 total_timesteps=9000", "before the first update"),
        ("algo=dqn replay.capacity=2e9", "needs .* GiB"),
        ("algo=muzero muzero.value_limit=0.001 env=gymnasium env.id=CartPole-v1", "lie beyond"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        fit(load_config([*SMALL, *settings.split()]), folder=tmp_path)


def test_cuminds_recipe_runs(tmp_path):
    shorter = (
        "total_timesteps=1000",
        "replay.min_fill=200",
        "eval.episodes=2",
        "eval.final_video=false",
        "quiet=true",
    )
    config = load_config(["env=gymnasium", "env.id=CartPole-v1", "recipe=cumind", *shorter])
    assert (config.algo, config.muzero.search.simulations) == ("muzero", 25)
    fit(config, folder=tmp_path)
    assert logged(tmp_path)[-1]["optim/steps"] == 4


@pytest.mark.parametrize("algo", ["ppo", "dqn", "muzero"])
@pytest.mark.parametrize("net", ["mlp", "cnn", "roguenet"])
def test_each_algorithm_and_network_trains_in_bfloat16(tmp_path, algo, net):
    own = [x for x in SMALL if algo != "ppo" or not x.startswith("replay")]
    settings = "env=snake", f"algo={algo}", f"net={net}", "precision=bf16", "total_timesteps=192"
    run = fit(load_config([*own, *settings, "fused_kernels=false"]), folder=tmp_path)
    assert logged(run.folder)[-1]["optim/grad_norm"] > 0


class Restless(MLP):
    def __init__(self, inputs):
        super().__init__(inputs, [8])
        self.layers.extend([torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3)])


class HalfFrozen(Encoder):
    def __init__(self, spaces):
        super().__init__()
        self.width, self.free = 8, torch.nn.Linear(8, 8)
        self.frozen = torch.nn.Linear(len(spaces.global_features), 8).requires_grad_(False)

    def forward(self, context):
        return context.per_frame(self.free(self.frozen(context.global_features)))


def rays_learner(*overrides):
    config = load_config([*SMALL, "env=snake", "env.kwargs.grid_size=4", "net=mlp", *overrides])
    return make_learner(config, EnvFactory(config.env).open(8), Compute())


def test_ones_own_body_trains_only_while_learning_and_its_target_has_its_statistics(monkeypatch):
    monkeypatch.setattr("agents.nets.bodies.Restless", Restless, raising=False)
    learner = rays_learner("algo=muzero", "muzero.prediction._target_=agents.nets.bodies.Restless")
    learner.step(1.0)
    obs, models = (
        learner.explorer.env.observe(),
        (learner.policy.network, learner.method.target.network),
    )
    np.testing.assert_equal(learner.policy.logits(obs), learner.policy.logits(obs))
    own, trailing = (x.prediction.layers[1].running_var for x in models)
    assert (own != 1).all() and torch.equal(own, trailing)


def test_muzeros_gradient_does_not_depend_on_how_a_batch_is_cut():
    learner = rays_learner("algo=muzero")
    learner.step(1.0)
    slots, weights = learner.replay.draw(np.uint64(0), 64, 1.0)
    assert (learner.replay.path(slots, 5) == ENDED).any()
    whole, first, second = (
        learner.method.learn(learner.replay, slots[x], weights[x], 3, x.start)[0]
        for x in (slice(0, 64), slice(0, 20), slice(20, 64))
    )
    torch.testing.assert_close(first + second, whole, atol=1e-4, rtol=1e-4)


def test_a_large_replay_is_saved_in_several_pieces(monkeypatch):
    learner, other = (rays_learner("algo=dqn", "replay.capacity=900") for _ in range(2))
    monkeypatch.setattr("agents.replay.buffer._PIECE_BYTES", learner.replay.bytes // 4)
    learner.step(1.0)
    state, names = learner.state(), learner.pieces()
    for name in names:
        state |= nested(name, learner.piece(name))
    other.restore(state)
    assert len(names) >= 4
    np.testing.assert_equal(
        other.replay.frames(np.arange(900)), learner.replay.frames(np.arange(900))
    )


def test_a_warm_up_that_ends_before_the_first_update_is_refused():
    with pytest.raises(UserError, match=r"raise it above replay\.min_fill"):
        load_config(["algo=dqn", "replay.min_fill=500", "optim.lr_warmup_steps=500"])


@pytest.mark.parametrize("algo", ["ppo", "dqn", "muzero"])
def test_frozen_weights_stay_as_they_are(monkeypatch, algo):
    monkeypatch.setattr("agents.nets.bodies.HalfFrozen", HalfFrozen, raising=False)
    own = [x for x in SMALL if algo != "ppo" or not x.startswith("replay")]
    net = "net._target_=agents.nets.bodies.HalfFrozen", "optim.weight_decay=0.1"
    learner = learner_for(*own, "env=gymnasium", "env.id=CartPole-v1", f"algo={algo}", *net)
    encoder = learner.policy.network.encoder
    frozen, free = encoder.frozen.weight.clone(), encoder.free.weight.clone()
    learner.step(1.0)
    assert torch.equal(encoder.frozen.weight, frozen) and not torch.equal(encoder.free.weight, free)
    if algo != "ppo":  # so that weights that are loaded later reach the target
        assert learner.method.target.network.encoder.frozen.weight is encoder.frozen.weight


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_muzeros_weights_bring_the_settings_of_their_model(tmp_path, before, after):
    job = *SMALL, "env=gymnasium", "env.id=CartPole-v1", "algo=muzero", "total_timesteps=256"
    model = "muzero={latent:24,bins:11,value_limit:100,dynamics:{kwargs:{hidden:[16]}}}"
    run = fit(load_config([*job, model, f"muzero.consistency_coef={before}"]), folder=tmp_path)
    policy = learner_for(
        *job, f"init_from={run.folder}", f"muzero.consistency_coef={after}", "muzero.gamma=0.5"
    ).policy
    own, source = policy.network, run.policy.network
    assert (own.muzero.gamma, own.muzero.value_limit, bool(own.projection)) == (0.5, 100, after)
    assert torch.equal(own.centres, source.centres)
    with pytest.raises(UserError, match=r"need muzero\.bins=11$"):
        learner_for(*job, f"init_from={run.folder}", "muzero.bins=21")
    assert torch.equal(own.change.weight, source.change.weight)


def test_a_recipes_networks_can_be_swapped():
    body = "muzero.dynamics._target_=agents.nets.bodies.ResNet", "~muzero.dynamics.kwargs.hidden"
    job = "env=gymnasium", "env.id=CartPole-v1", "recipe=cumind", "net=mlp", *body
    model = learner_for(*job).policy.network
    assert (type(model.encoder).__name__, type(model.dynamics).__name__) == ("FlatNet", "ResNet")


class Blink(envs.Env):
    spaces = envs.Spaces(entities={"Me": ["x"]}, actions={"a": envs.Categorical(["0", "1"])})

    def reset(self, rng):
        return envs.Observation(entities={"Me": {0: [0]}}, asks={"a": envs.Ask(actors="Me")})

    def step(self, actions):
        return envs.Observation(entities={"Me": {0: [1]}}, asks={}, truncated=True)


def test_a_run_with_nothing_to_learn_from_says_so(tmp_path):
    with pytest.raises(UserError, match="no move can be learned from"):
        fit(load_config([*SMALL, "env=custom", "algo=dqn"]), env=Blink, folder=tmp_path)
