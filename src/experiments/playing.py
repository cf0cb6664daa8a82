"""What the commands that play a saved policy or a baseline share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envs.config import EnvConfig
from envs.errors import ConfigError, require
from envs.settings import Auto, build
from experiments.config.schema import EvalConfig, TrainConfig
from experiments.config.trust import refuse_programs
from experiments.config.variables import share_token
from experiments.folder import find_checkpoint, is_path

if TYPE_CHECKING:
    from experiments.scoring import Job, Scorer
    from experiments.screen import Screen

USAGE = """\
checkpoint  a run folder, for its latest checkpoint, or a checkpoint folder
baseline    instead of a checkpoint: random, or one of the env's scripts, such as greedy
opponent    for the other seats: a checkpoint, a baseline's name or random
env         the env for a baseline, or changes to the checkpoint's, as in env.kwargs.grid_size=30
steps       cuts an episode short (auto, as in training)
greedy      take the likeliest action (true) or a draw (false)
simulations for MuZero, the size of each search, or 0 for its policy head alone (as in training)
seed        names the episodes, which are never those of a training run (1)
games       for chess and text tasks, a folder to add the finished games to
device      cpu, cuda or auto (cpu)
"""


@dataclass(kw_only=True)
class Playing:
    """Who plays what."""

    checkpoint: str | None = None
    baseline: str | None = None
    opponent: str | None = None
    env: dict[str, Any] = field(default_factory=dict)
    steps: int | Auto = EvalConfig.steps
    greedy: bool = EvalConfig.greedy
    simulations: int | None = None
    seed: int = 1
    device: str = "cpu"
    games: str | None = None

    def __post_init__(self) -> None:
        require(
            bool(self.checkpoint) != bool(self.baseline), "name one of checkpoint= and baseline="
        )
        require(self.checkpoint or self.env.get("id"), "a baseline needs an env, as in env=snake")
        require(
            not (self.baseline and is_path(self.baseline)),
            "baseline= takes a name: use checkpoint=",
        )
        has_network = self.checkpoint or (self.opponent and is_path(self.opponent))
        for name in () if has_network else ("greedy", "device"):
            is_usual = getattr(self, name) == getattr(Playing, name)
            require(is_usual, f"{name} has no effect here, as no network plays: leave it out")
        if self.checkpoint:
            find_checkpoint(self.checkpoint)

    @contextmanager
    def evaluator(self, screen: "Screen | None" = None, **settings: Any) -> Iterator["Scorer"]:
        """One that works on all cores. `settings` are more fields of `EvalConfig`."""
        own = EvalConfig(steps=self.steps, greedy=self.greedy, opponent=self.opponent, **settings)
        config = TrainConfig(seed=self.seed, device=self.device)

        # Only now, so that a mistake above does not wait for torch.
        from agents.compute import Compute
        from agents.replicas import on_all_cores
        from envs.factory import EnvFactory
        from experiments import hardware
        from experiments.agent import Agent
        from experiments.checkpoint import load_policy
        from experiments.evaluation import Evaluator

        saved = self._facts().get("env") or {}
        mend = "name it, as in env=gymnasium env.id=ID or env=custom env.id=module:Class"
        require(saved.get("id") or self.env.get("id"), f"this checkpoint names no env: {mend}")
        trained_on = build(EnvConfig, saved, "the checkpoint's env")
        env = trained_on.changed(self.env)
        refuse_programs({"env": env}, {"env": self.env})
        factory = EnvFactory(build(EnvConfig, env, "env"), seed=self.seed)
        if self.checkpoint:
            share_token(factory.config)
        device, cores = hardware.choose_device(config.device), hardware.cores()
        with hardware.computing(config, device, min(cores, 2, own.episodes)) as compute:
            player = self.baseline or load_policy(str(self.checkpoint), compute)
            if self.simulations is not None:
                _resize_search(player, self.simulations)
            evaluator: Scorer
            if isinstance(player, str | Agent):
                processes = factory.processes("auto", min(own.num_envs or 16, own.episodes), cores)
                evaluator = Evaluator(own, factory, player, compute, processes, screen)
            else:
                from experiments.text_evaluation import TextEvaluator

                evaluator = TextEvaluator(own, factory, player, screen)
            with closing(evaluator):
                if self.games:
                    evaluator.save_games(Path(self.games).expanduser())
                forks = compute if isinstance(evaluator, Evaluator) else Compute()
                with on_all_cores(forks, evaluator) as (together,):
                    yield together

    def job(self, stream: str, video: Path | None, capture: Path | None = None) -> "Job":
        """For that evaluator."""
        from experiments.scoring import Job

        length = self._facts().get("progress", {}).get("usual_length")
        return Job(self.seed, stream, video, (capture, 0) if capture else None, length)

    def _facts(self) -> dict[str, Any]:
        from experiments.checkpoint import read_facts

        return read_facts(find_checkpoint(self.checkpoint)) if self.checkpoint else {}


def _resize_search(player: object, simulations: int) -> None:
    from agents.muzero.policy import SearchPolicy

    if not isinstance(policy := getattr(player, "policy", None), SearchPolicy):
        raise ConfigError("simulations has no effect here, as only MuZero searches: leave it out")
    policy.search = replace(policy.search, simulations=simulations)
