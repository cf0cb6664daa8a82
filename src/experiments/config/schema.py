"""`TrainConfig`: every setting of a run. Sections that a learner or network owns live beside it."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agents.clone.config import CloneConfig
from agents.config import OptimConfig, RolloutConfig, SelfPlayConfig
from agents.dqn.config import DQNConfig
from agents.grpo.config import GRPOConfig
from agents.muzero.config import MuZeroConfig
from agents.nets.config import NetConfig
from agents.ppo.config import PPOConfig
from agents.replay.config import ReplayConfig
from envs.config import EnvConfig
from envs.errors import require, require_among, require_positive, require_within
from envs.settings import Auto

VERSION = 1
SECTION_OF = {x: x for x in ("dqn", "muzero", "grpo", "clone")} | {"custom": "learner"}  # by algo
OFF_POLICY = ("dqn", "muzero")


def _check_capture(config: "EvalConfig | TrainConfig") -> None:
    require_positive(capture_samples=config.capture_samples)
    require_positive(capture_samples_subsample=config.capture_samples_subsample)


def _unused_capture_keys(config: "EvalConfig | TrainConfig") -> dict[str, str]:
    keys = () if config.capture_samples else ("capture_logits", "capture_samples_subsample")
    return dict.fromkeys(keys, "capture_samples is not set")


@dataclass(kw_only=True)
class EvalConfig:
    """Scores on fresh episodes, now and then and at the end. They never change training."""

    episodes: int = 100  # whole ones, each time
    steps: int | Auto = "auto"  # cuts an episode short, which is reported; see docs/runs.md
    interval: int | None = 500_000  # frames between evaluations; null for the final one alone
    run_on_first_step: bool = False  # also score the untrained policy
    greedy: bool = True  # take the likeliest action rather than a draw
    num_envs: int | None = None  # played at once; null for up to 2,048, or 16 of your own env
    processes: int | None = None  # workers for its envs; null for as many as training has
    env: EnvConfig | None = None  # changes to the training env, such as a larger board
    final_video: bool = True  # save the final evaluation's first episode as final.gif
    capture_videos: bool = False  # save that of each other evaluation under videos/
    render: bool = False  # watch the first episode of each evaluation in the terminal
    opponent: str | None = None  # in the other seats: a checkpoint, a baseline's name or random
    opponent_only: bool = False  # the opponent takes every seat, so the scores are its own
    capture_samples: int | None = None  # frames of each evaluation to record under captures/eval
    capture_logits: bool = False  # also record the policy's whole distributions
    capture_samples_subsample: int = 1  # record one frame in this many, at random

    def __post_init__(self) -> None:
        require_within(1, 10_000_000, episodes=self.episodes)
        require_within(1, 1 << 20, num_envs=self.num_envs)
        require_within(1, min(self.num_envs or 1024, self.episodes), processes=self.processes)
        require_positive(steps=None if self.steps == "auto" else self.steps, interval=self.interval)
        require(self.opponent or not self.opponent_only, "opponent_only needs an opponent")
        _check_capture(self)

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        return {"env.validate": "only training frames are checked"} | _unused_capture_keys(self)


@dataclass(kw_only=True)
class CheckpointConfig:
    """When to save. A run also saves when it ends or is interrupted, and at its best evaluation."""

    interval: int = 500_000  # frames
    keep: int | None = 2  # how many of the latest, besides the best; null for all

    def __post_init__(self) -> None:
        require_positive(interval=self.interval, keep=self.keep)


@dataclass(kw_only=True)
class LearnerConfig:
    """A learner of the user's own."""

    _target_: str  # a subclass of Learner or PPO, as module.Class
    kwargs: dict[str, Any] = field(default_factory=dict)  # for its constructor


@dataclass(kw_only=True)
class TrainConfig:
    """One run."""

    version: int = VERSION  # of this format
    name: str = "run"  # part of the run folder's name
    seed: int = 1  # decides weights, envs and draws
    algo: str = "ppo"  # or dqn, muzero, grpo, clone, or custom with `learner`
    total_timesteps: int = 1_000_000  # frames, rounded down to whole rollouts
    max_train_time: float | None = None  # seconds in updates, less compiling; schedules follow it
    data_dir: str = "."  # run folders go under its outputs/
    resume: str | None = None  # a run folder to go on with
    init_from: str | None = None  # a run or checkpoint folder whose weights to start from

    trial: str | None = None  # a label for these settings, which sweeps set and reports show
    track: bool = False  # log to Weights & Biases
    wandb_project_name: str = "ennead"  # the project to log to
    wandb_entity: str | None = None  # its user or team; null for your own default
    wandb_group: str | None = None  # a sweep sets its folder's name
    wandb_tags: list[str] = field(default_factory=list)  # besides those of the env and algorithm
    tensorboard: bool = False  # write TensorBoard's files under tensorboard/
    backend_url: str | None = None  # a server to post each line of metrics to, as JSON
    games_dir: str | None = None  # save finished games here; GRPO's go under games/ otherwise

    capture_samples: int | None = None  # training frames to record under captures/train
    capture_logits: bool = False  # also record the policy's whole distributions
    capture_samples_subsample: int = 1  # record one frame in this many, at random
    profile: bool = False  # write a PyTorch trace of updates 3 to 5 under profile/
    profile_memory: bool = False  # also trace each allocation
    log_level: str = "warning"  # or error, info for checkpoints and evaluations, or debug
    quiet: bool = False  # show no banner, progress or summary

    cuda: bool = True  # whether device=auto may take a GPU
    device: str = "auto"  # or demand cpu, cuda, cuda:1 or mps
    threads: int | Auto = "auto"  # cores to use; results do not depend on it
    ranks: int | Auto = "auto"  # processes that torchrun starts; a resumed run needs as many
    precision: str = "fp32"  # or bf16, or on CUDA tf32, for matrix products
    fused_kernels: bool | Auto = "auto"  # false runs their plain twins; auto fuses on a CPU only
    cuda_graphs: bool = False  # round sizes up to a few, and replay each as a graph
    torch_deterministic: bool = True  # only repeatable CUDA algorithms
    cuda_empty_cache: bool = False  # hand unused GPU memory back after each update

    env: EnvConfig = field(default_factory=EnvConfig)
    net: NetConfig = field(default_factory=NetConfig)
    vf_net: NetConfig | None = None  # a separate network for the value
    optim: OptimConfig = field(default_factory=OptimConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)
    self_play: SelfPlayConfig = field(default_factory=SelfPlayConfig)
    dqn: DQNConfig | None = None  # for algo=dqn
    muzero: MuZeroConfig | None = None  # for algo=muzero
    replay: ReplayConfig | None = None  # for either
    grpo: GRPOConfig | None = None  # for algo=grpo
    clone: CloneConfig | None = None  # for algo=clone
    learner: LearnerConfig | None = None  # your own algorithm
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    eval: EvalConfig | None = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)

    def __post_init__(self) -> None:
        require(self.version == VERSION, f"version must be {VERSION}, not {self.version}")
        for key in ("name", "trial", "wandb_project_name", "wandb_entity", "wandb_group"):
            text = getattr(self, key) or ""
            require(text.isprintable(), f"{key} must be printable text, not {text!r}")
        require(all(0 < len(x) <= 64 for x in self.wandb_tags), "wandb_tags have 1 to 64 letters")
        require(
            re.fullmatch(r"[^/\\#?%:]{1,128}", self.wandb_project_name),
            "wandb_project_name has 1 to 128 letters, and none of / \\ # ? % :",
        )
        require_within(0, 2**63 - 1, seed=self.seed)
        require_among(("ppo", *SECTION_OF), algo=self.algo)
        require_among(("error", "warning", "info", "debug"), log_level=self.log_level)
        require(
            (self.algo == "clone") == bool(self.clone),
            "algo=clone goes together with clone.capture",
        )
        require(
            (self.algo == "grpo") == (self.net.kind == "lm"), "algo=grpo goes together with net=lm"
        )
        require(
            re.fullmatch(r"https?://[^\s/@]+(/[!-~]*)?", self.backend_url or "http://unset"),
            "backend_url must look like http://host:port/path, without a password",
        )
        for algo in (*OFF_POLICY, "grpo"):
            require(
                (self.algo == algo) == bool(getattr(self, algo)),
                f"the keys of {algo} go together with algo={algo}",
            )
        require(
            (self.algo in OFF_POLICY) == bool(self.replay),
            "the keys of replay go together with algo=dqn or algo=muzero",
        )
        _check_capture(self)
        require(
            (self.algo == "custom") == bool(self.learner),
            "algo=custom goes together with learner._target_, which names the learner's class",
        )
        require_among(("fp32", "tf32", "bf16"), precision=self.precision)
        require_positive(max_train_time=self.max_train_time)
        require_within(1, 256, threads=None if self.threads == "auto" else self.threads)
        require(
            re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", self.device),
            f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}",
        )
        require(
            self.cuda or not self.device.startswith("cuda"),
            f"cuda=false contradicts device={self.device}: drop one of them",
        )
        if not (self.clone or self.grpo):
            self._check_sizes()

    @property
    def unit(self) -> str:
        """What its steps count."""
        return "games" if self.grpo else "frames"

    def _check_sizes(self) -> None:
        frames = self.rollout.frames
        size = f"a rollout of rollout.num_envs x rollout.steps = {frames:,} frames"
        if self.replay:
            spare = self.total_timesteps // frames * frames - self.replay.min_fill
            require(
                spare * self.replay.ratio >= self.optim.bs,
                "total_timesteps ends before the first update: raise it, or lower replay.min_fill",
            )
            require(
                (self.optim.lr_warmup_steps or math.inf) > self.replay.min_fill,
                "optim.lr_warmup_steps ends before any update: raise it above replay.min_fill",
            )
        require(
            self.replay or self.optim.bs <= frames,
            f"optim.bs={self.optim.bs} exceeds {size}: lower optim.bs",
        )
        require(
            self.total_timesteps >= frames,
            f"total_timesteps={self.total_timesteps} is less than {size}: raise it, or lower those",
        )
        require(
            (self.optim.lr_warmup_steps or 0) < self.total_timesteps // frames * frames,
            "optim.lr_warmup_steps must be less than total_timesteps",
        )

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        keys = dict.fromkeys(("vf_net.d_qk", "vf_net.action_std"), "it has no action heads")
        keys |= _unused_capture_keys(self)
        if not self.track:
            own = ("wandb_project_name", "wandb_entity", "wandb_group", "wandb_tags")
            keys |= dict.fromkeys(own, "track is false")
        if not self.profile:
            keys["profile_memory"] = "profile is false"
        if self.env.id == "chess" and self.env.kwargs.get("coaching") is False:
            keys["env.kwargs.coaching_fee"] = "coaching is false"
        if self.clone:
            playing = ("ppo", "rollout", "self_play", "vf_net", "capture_samples", "env.validate")
            keys |= dict.fromkeys(playing, "cloning plays no env while it learns")
            keys |= dict.fromkeys(("total_timesteps", "optim.update_epochs"), "clone.epochs counts")
        if self.grpo:
            frames = ("ppo", "rollout", "vf_net", "capture_samples", "cuda_graphs", "env.validate")
            keys |= dict.fromkeys(frames, "the algorithm is grpo")
            keys["total_timesteps"] = "grpo.total_games counts"
            keys["checkpoint.interval"] = "grpo.save_every counts"
        if self.replay:
            on_policy = ("ppo", "self_play", "vf_net", "cuda_graphs", "net.action_std")
            keys |= dict.fromkeys(on_policy, f"the algorithm is {self.algo}")
            keys["optim.update_epochs"] = "replay.ratio counts"
        for name in ("net", "vf_net", "optim", "ppo", "dqn", "muzero", "replay", "grpo", "eval"):
            if section := getattr(self, name):
                keys |= {f"{name}.{key}": why for key, why in section.unused().items()}
        if not self.cuda or self.device in ("cpu", "mps"):
            cuda_only = ("cuda_graphs", "cuda_empty_cache")
            keys |= dict.fromkeys(cuda_only, "CUDA is ruled out")
        return keys


# Keys, and sections, that say where and how visibly a run goes, and not what it learns.
INCIDENTAL = (
    *("resume", "checkpoint", "env.validate", "env.timeout", "rollout.processes", "rollout.groups"),
    *("cuda", "device", "threads", "fused_kernels", "cuda_graphs", "cuda_empty_cache"),
    *("torch_deterministic", "optim.micro_bs", "profile", "profile_memory", "log_level", "quiet"),
    *("track", "tensorboard", "wandb_project_name", "wandb_entity", "wandb_group", "wandb_tags"),
    *("backend_url", "games_dir", "grpo.save_every", "env.kwargs.engine"),
    *("net.cache_dir", "net.skip_download", "net.recompute"),
)
EXTENDING = (  # even a finished run
    *("total_timesteps", "max_train_time", "eval"),
    *("clone.epochs", "grpo.total_games", "grpo.train_steps"),
)
RESUMABLE = (*INCIDENTAL, *EXTENDING, "trial")


def is_among(key: str, keys: Iterable[str]) -> bool:
    """Whether a dotted key is one of `keys`, or lies in a section that is."""
    return f"{key}.".startswith(tuple(f"{other}." for other in keys))
