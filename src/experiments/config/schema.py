"""`TrainConfig`: every setting of a run. Sections that a learner or network owns live beside it."""

import re
from dataclasses import dataclass, field
from typing import Any

from agents.config import OptimConfig, RolloutConfig
from agents.nets.config import NetConfig
from agents.ppo.config import PPOConfig
from envs.config import EnvConfig
from envs.errors import require, require_among, require_positive, require_within
from envs.settings import Auto

VERSION = 1


@dataclass(kw_only=True)
class EvalConfig:
    """Scores on fresh episodes, now and then and at the end. They never change training."""

    episodes: int = 100  # whole ones, each time
    steps: int = 100_000  # cuts an episode short, which is reported
    interval: int | None = 500_000  # frames between evaluations; null for the final one alone
    run_on_first_step: bool = False  # also score the untrained policy
    greedy: bool = True  # take the likeliest action rather than a draw
    num_envs: int | None = None  # played at once; null for up to 2,048, or 16 of your own env
    processes: int | None = None  # workers for its envs; null for as many as training has
    env: EnvConfig | None = None  # changes to the training env, such as a larger board
    final_video: bool = True  # save the final evaluation's first episode as final.gif
    capture_videos: bool = False  # save that of each other evaluation under videos/

    def __post_init__(self) -> None:
        require_within(1, 10_000_000, episodes=self.episodes)
        require_within(1, 1 << 20, num_envs=self.num_envs)
        require_within(1, min(self.num_envs or 1024, self.episodes), processes=self.processes)
        require_positive(steps=self.steps, interval=self.interval)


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
    algo: str = "ppo"  # the learner; custom goes with `learner`
    total_timesteps: int = 1_000_000  # frames, rounded down to whole rollouts
    max_train_time: float | None = None  # seconds without evaluation; schedules follow it too
    data_dir: str = "."  # run folders go under its outputs/
    resume: str | None = None  # a run folder to go on with
    init_from: str | None = None  # a run or checkpoint folder whose weights to start from

    cuda: bool = True  # whether device=auto may take a GPU
    device: str = "auto"  # or demand cpu, cuda, cuda:1 or mps
    threads: int | Auto = "auto"  # cores to use; results do not depend on it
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
    learner: LearnerConfig | None = None  # your own algorithm
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    eval: EvalConfig | None = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)

    def __post_init__(self) -> None:
        require(self.version == VERSION, f"version must be {VERSION}, not {self.version}")
        require(self.name.isprintable(), f"name must be printable text, not {self.name!r}")
        require_within(0, 2**63 - 1, seed=self.seed)
        require_among(("ppo", "custom"), algo=self.algo)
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
        frames = self.rollout.frames
        size = f"a rollout of rollout.num_envs x rollout.steps = {frames:,} frames"
        require(self.optim.bs <= frames, f"optim.bs={self.optim.bs} exceeds {size}: lower optim.bs")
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
        keys["eval.env.validate"] = "only training frames are checked"
        for name in ("net", "vf_net", "optim", "ppo"):
            if section := getattr(self, name):
                keys |= {f"{name}.{key}": why for key, why in section.unused().items()}
        if not self.cuda or self.device in ("cpu", "mps"):
            cuda_only = ("cuda_graphs", "cuda_empty_cache")
            keys |= dict.fromkeys(cuda_only, "CUDA is ruled out")
        return keys
