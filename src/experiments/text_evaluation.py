"""Scores a language model on fresh games of a text task."""

from collections.abc import Callable
from functools import partial

import numpy as np

from agents.grpo import games
from agents.grpo.policy import LanguagePolicy
from agents.learner import Metrics
from envs.episodes import Episodes, join_episodes
from envs.errors import require
from envs.factory import EnvFactory
from envs.streams import Keys, fold, keys_for
from envs.text import Prompt, TextTask
from envs.vector import Picture
from experiments.config.schema import EvalConfig
from experiments.scoring import Job, Scorer, figures_of
from experiments.screen import Screen
from experiments.wording import printable

_AT_ONCE = 256
_FOR_ENVS = ("steps", "processes", "opponent", "capture_samples")


class TextEvaluator(Scorer):
    """Every game finds the task as it was built, such as with a full wallet."""

    env: TextTask

    def __init__(
        self,
        config: EvalConfig,
        training: EnvFactory,
        player: LanguagePolicy,
        screen: Screen | None = None,
    ) -> None:
        super().__init__(config, training, player, screen)
        for name in _FOR_ENVS:
            mend = "name it in the env's kwargs" if name == "opponent" else "leave it out"
            is_usual = getattr(config, name) == getattr(EvalConfig, name)
            require(is_usual, f"{name} has no effect on a text task: {mend}")
        self.env = self.factory.task()
        self.ranks, self._first_state = self.env.players == 1, self.env.state()
        self._shown = next(games.start(self.env, keys_for(0, "trial", 1), 1)[0])
        wants_pictures = config.capture_videos or screen
        name = self.factory.config.name
        require(not wants_pictures or self._shown.picture, f"{name} has no pictures to show")

    def evaluate(self, job: Job) -> Metrics:
        keys, size = keys_for(job.seed, job.stream, self.config.episodes), self.config.num_envs
        firsts = range(0, len(keys), size or _AT_ONCE)
        waves = [self._play(keys[x : x + firsts.step], job, is_first=not x) for x in firsts]
        return figures_of(join_episodes(waves) | {"cut": np.zeros(len(keys))})

    def render(self) -> Picture | None:
        return self._shown.picture() if self._shown.picture else None

    def close(self) -> None:
        self.env.close()

    def _play(self, keys: Keys, job: Job, *, is_first: bool) -> Episodes:
        self.env.configure(self._first_state)
        draws = None if self.config.greedy else fold(keys, np.uint64(0))
        with self._watching(job, is_first=is_first) as watch:
            started = games.start(self.env, keys, 1)
            played = games.play(self.player, started, draws, watch=partial(self._show, watch))
        return games.episodes_of(played)

    def _show(self, watch: Callable[[str], None], prompt: Prompt, reply: str) -> None:
        self._shown = prompt
        watch(printable(reply))
