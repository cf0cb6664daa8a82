"""Each key of the config changes what it should, and nothing else."""

import re
from pathlib import Path

import pytest

from experiments import fit, load_config
from experiments.config.reference import table
from support.runs import saved_weights

COMMON = "recipe=none device=cpu threads=1 quiet=true fused_kernels=false eval.final_video=false"
FRAMES = "rollout={num_envs:8,steps:8} optim.bs=32 total_timesteps=192 eval={episodes:4,steps:6}"
SNAKE = f"{FRAMES} env=snake env.kwargs.grid_size=4"
RAYS = f"{SNAKE} env.kwargs.observation=rays net=mlp"
REPLAY = f"{RAYS} replay={{min_fill:64,ratio:2}} total_timesteps=320"
MINES = f"{FRAMES} env=minefield net.d_model=8"
PLACE = "position_features:[x_pos,y_pos]"
GRPO = (
    "env=custom env.id=support.language:Echo env.kwargs.held=false algo=grpo net.model=MODEL "
    "grpo={total_games:32,train_every:16,max_new_tokens:3,warm_start:64} eval.episodes=2 "
    "optim={bs:8,lr:0.02} net.lora_rank=16"
)
# From each start, changes that must reach the weights.
LEARNING = {
    f"{SNAKE} net.d_model=8": (
        "seed=2 total_timesteps=128 max_train_time=1e-9 precision=bf16 env.kwargs.grid_size=5 "
        "net.d_model=16 net.n_layer=1 net.n_head=1 net.pooling=max net.readout=actors "
        "net.embd_pdrop=0.1 net.resid_pdrop=0.1 net.attn_pdrop=0.1 net.kind=mlp vf_net.d_model=8 "
        "optim.kind=muon optim.lr=0.01 optim.weight_decay=0.1 optim.anneal_lr=false "
        "optim.lr_warmup_steps=100 optim.bs=16 optim.update_epochs=1 optim.max_grad_norm=0.001 "
        "ppo.gamma=0.5 ppo.gae=false ppo.gae_lambda=0.5 ppo.scale_returns=true ppo.norm_adv=false "
        "ppo.clip_coef=1e-4 ppo.vf_coef=2 ppo.ent_coef=0 ppo.anneal_entropy=false "
        "ppo.target_kl=1e-12 rollout.num_envs=4 rollout.steps=4 fused_kernels=true"
    ),
    f"{RAYS} optim.kind=muon ppo.clip_coef=0.001": (
        "optim.muon_lr=0.1 ppo.clip_vloss=false net.hidden=[64,8] net.activation=relu"
    ),
    f"{SNAKE} env.kwargs.observation=planes net=cnn": "net.convolutions=[[4,2,1]]",
    f"{FRAMES} env=cherry_pick net.d_model=8": "net.d_qk=4",
    f"{FRAMES} env=gymnasium env.id=Pendulum-v1 rollout.processes=1": (
        "net.action_std=0.3 env.id=MountainCarContinuous-v0 "
        "env.wrappers=[gymnasium.wrappers.TimeAwareObservation]"
    ),
    f"{MINES} net.relpos_encoding={{extent:[2,2],{PLACE},scale:30}}": (
        "net.relpos_encoding.extent=[1,1] net.relpos_encoding.position_features=[y_pos,x_pos] "
        "net.relpos_encoding.scale=9 net.relpos_encoding.per_entity_values=true "
        "net.relpos_encoding.key_relpos_projection=true net.relpos_encoding.value_gate=gelu "
        "net.relpos_encoding.value_relpos_projection=true "
        "net.relpos_encoding.exclude_entities=[Target]"
    ),
    f"{MINES} net.relpos_encoding={{extent:[4],{PLACE},distance:true,scale:30,"
    "key_relpos_projection:true}": (
        "net.relpos_encoding.interpolate=true net.relpos_encoding.per_entity_projections=true"
    ),
    f"{MINES} net.translation={{reference_entity:Vehicle,{PLACE}}}": (
        "net.translation.reference_entity=Target net.translation.position_features=[x_pos] "
        "net.translation.rotation_angle_feature=direction net.translation.add_dist_feature=true "
        "net.translation.rotation_vec_features=[step,direction]"
    ),
    f"{MINES} net.translation={{reference_entity:Vehicle,{PLACE}}} "
    "net.translation.rotation_angle_feature=direction "
    f"net.relpos_encoding={{extent:[2,2],{PLACE},scale:30}}": "net.upstream_quirks=true",
    f"{FRAMES} env=multi_snake env.kwargs={{num_snakes:2,num_players:2,max_steps:3}} net.d_model=8 "
    "self_play={interval:1,past_share:0.9} total_timesteps=640 optim.lr=0.03": (
        "self_play.past_share=0.1 self_play.pool=1 self_play.interval=5"
    ),
    f"{REPLAY} algo=dqn dqn.target_interval=2 optim.lr=0.01": (
        "dqn.gamma=0.5 dqn.n_step=1 dqn.target_interval=5 dqn.tau=0.5 dqn.double=false "
        "dqn.dueling=false dqn.huber_delta=0.01 dqn.epsilon_start=0.3 dqn.epsilon_end=0.6 "
        "dqn.epsilon_share=0.9 replay.capacity=256 replay.min_fill=128 replay.ratio=1 "
        "replay.prioritised=true"
    ),
    f"{REPLAY} algo=dqn replay.prioritised=true": (
        "replay.alpha=1 replay.beta=0.9 replay.anneal_beta=false replay.epsilon=1"
    ),
    f"{REPLAY} algo=muzero muzero.target_interval=2 muzero.search.simulations=4 optim.lr=0.01": (
        "muzero.gamma=0.5 muzero.n_step=1 muzero.target_interval=5 muzero.tau=0.5 "
        "muzero.unroll_steps=2 muzero.value_coef=1 muzero.consistency_coef=1 "
        "muzero.latent=16 muzero.bins=11 muzero.value_limit=30 muzero.search.kind=puct "
        "muzero.search.simulations=8 muzero.search.considered=2 muzero.search.value_scale=3 "
        "muzero.search.least_gap=9 "
        "muzero.bootstrap=search muzero.dynamics._target_=agents.nets.bodies.ResNet "
        "muzero.dynamics.kwargs={hidden:[8]}"
    ),
    f"{REPLAY} algo=muzero muzero.search={{kind:puct,simulations:12}}": (
        "muzero.search.c_puct=0.1 muzero.search.dirichlet_alpha=9 muzero.search.temperature=0.3 "
        "muzero.search.exploration_fraction=0.9 muzero.search.final_temperature=1"
    ),
    f"{REPLAY} algo=muzero replay.ratio=0.5 total_timesteps=1280": "muzero.reanalyse=0.5",
    GRPO: (
        "grpo.method=rloo grpo.num_generations=8 grpo.total_games=16 grpo.train_every=8 "
        "grpo.train_steps=1 grpo.warm_start=48 grpo.max_new_tokens=1 grpo.temperature=2 "
        "grpo.kl_coef=0 grpo.unbiased_kl=false grpo.clip_low=0.9 grpo.clip_high=1e-3 "
        "grpo.shuffle_rewards=true net.lora_rank=2 net.lora_alpha=4"
    ),
    f"{GRPO} grpo.method=ppo": "grpo.vf_coef=5 grpo.gae_lambda=0.1",
}
# These must not reach the weights. They change the scores, the files in the run folder, or neither.
ASIDE = {
    "scores": (
        "eval.episodes=5 eval.steps=2 eval.greedy=false eval.env.kwargs.grid_size=9 "
        "eval={opponent:random,opponent_only:true}"
    ),
    "files": (
        "tensorboard=true capture_samples=10 profile=true eval.final_video=true "
        "eval.capture_videos=true eval.capture_samples=10 checkpoint.interval=64 eval.interval=64"
    ),
    "neither": (
        "version=1 name=other trial=label threads=2 log_level=error env.validate=false "
        "env.timeout=60 rollout.processes=2 eval.num_envs=1 eval.processes=2"
    ),
}
# The other keys have tests of their own, in these files.
ELSEWHERE = {
    "test_config.py": "cuda",
    "test_run.py": (
        "resume init_from quiet profile_memory checkpoint.keep eval.run_on_first_step eval.render "
        "cuda_graphs cuda_empty_cache torch_deterministic"
    ),
    "test_commands.py": "data_dir device",
    "test_tracking.py": "track wandb_project_name wandb_entity wandb_group wandb_tags",
    "test_language.py": (
        "algo backend_url games_dir net.model net.cache_dir net.skip_download net.recompute "
        "grpo.save_every"
    ),
    "test_captures.py": (
        "capture_logits capture_samples_subsample eval.capture_logits "
        "eval.capture_samples_subsample clone.capture clone.epochs clone.loss clone.holdout"
    ),
    "test_ranks.py": ("ranks "),
    "../envs/hosting/test_gym.py": ("env.vectorized "),
    "../agents/test_flat.py": ("net.max_entities "),
    "../agents/test_network.py": (
        "net.relpos_encoding.radial "
        "net.relpos_encoding.distance "
        "net.relpos_encoding.rotation_vec_features "
        "net.relpos_encoding.rotation_angle_feature "
    ),
    "../agents/test_ppo.py": ("optim.micro_bs rollout.groups "),
    "test_own_code.py": "env.kind net._target_ net.kwargs learner._target_ learner.kwargs",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, tiny_model):
    """Trains from a start, with a change or without."""
    known = {}

    def train(start, change=None):
        if (start, change) not in known:
            overrides = f"{COMMON} {start}".replace("MODEL", str(tiny_model)).split()
            source = (train(start)["folder"], [change]) if change else (overrides,)
            run = fit(load_config(*source), folder=tmp_path_factory.mktemp("run"))
            known[start, change] = {
                "folder": run.folder,
                "weights": saved_weights(run.folder),
                "scores": {k: x for k, x in run.summary.items() if k.startswith("eval/")},
                "files": {
                    x.relative_to(run.folder) for x in run.folder.rglob("*") if x.name != "best"
                },
            }
        return known[start, change]

    return train


CASES = [(start, change) for start, changes in LEARNING.items() for change in changes.split()]


@pytest.mark.parametrize(("start", "change"), CASES, ids=[change for _, change in CASES])
def test_it_changes_what_is_learned(outcome, start, change):
    assert outcome(start, change)["weights"] != outcome(start)["weights"]


@pytest.mark.parametrize(
    ("effect", "change"),
    [(effect, x) for effect, changes in ASIDE.items() for x in changes.split()],
)
def test_it_leaves_what_is_learned(outcome, effect, change):
    start = f"{RAYS} total_timesteps=384"
    before, after = outcome(start), outcome(start, change)
    assert [x for x in ("weights", "scores", "files") if before[x] != after[x]] == (
        [] if effect == "neither" else [effect]
    )


def test_no_key_is_left_out():
    keys = set(re.findall(r"^\| `(\S+)`", table(), re.MULTILINE))
    here = " ".join([*LEARNING.values(), *ASIDE.values()])
    here = here.replace("eval={opponent:random,", "eval.opponent= eval.opponent_only=")
    covered = set(re.findall(r"(\S+?)=", here))
    for file, own in ELSEWHERE.items():
        text = (Path(__file__).parent / file).read_text()
        assert [key for key in own.split() if key.rpartition(".")[2] not in text] == []
        covered |= set(own.split())
    assert sorted(x for x in keys if not any(f"{y}.".startswith(f"{x}.") for y in covered)) == []
