"""The contract of tasks for language models: prompts, and a reward. See docs/grpo.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from envs.errors import require
from envs.files import append
from envs.vector import Picture, set_attributes


@dataclass(frozen=True)
class Prompt:
    """What a model is asked."""

    text: str
    choices: Sequence[str] = ()  # if there are any, decoding is held to them
    goes_on: bool = False  # whether free text may follow the choice
    answer: str | None = None  # a good reply, for a warm start
    info: Any = None  # whatever the reward needs
    for_rival: bool = False  # the model answers as the opponent, and learns nothing from that
    picture: Callable[[], Picture] | None = None


@dataclass(frozen=True)
class Outcome:
    """How a game ended."""

    reward: float
    metrics: Mapping[str, float] = field(default_factory=dict)


Dialogue = Generator[Prompt, str, Outcome]
"""One game. It yields each prompt, is sent the reply, and returns how it ended."""


class TextTask(ABC):
    """By default a game is one prompt and its reply. Override `games` for longer ones."""

    players: int = 1  # 2 if some prompts are `for_rival`
    games_dir: str | None = None  # where finished games are saved

    @abstractmethod
    def prompt(self, rng: np.random.Generator) -> Prompt:
        """Draw a problem."""

    @abstractmethod
    def reward(self, prompt: Prompt, reply: str) -> float | Outcome:
        """Score a reply."""

    def games(self, rng: np.random.Generator, count: int) -> list[Dialogue]:
        """A group: `count` games from one start."""
        prompt = self.prompt(rng)
        return [self._exchange(prompt) for _ in range(count)]

    def lesson(self, rng: np.random.Generator) -> Prompt:
        """A prompt with its `answer`, to imitate."""
        prompt = self.prompt(rng)
        require(prompt.answer, "grpo.warm_start needs a task whose prompts have an answer")
        return prompt

    def save(self, prompt: Prompt, reply: str, outcome: Outcome, folder: Path) -> None:
        """Add a game of one reply to those in a folder."""
        record = {"prompt": prompt.text, "reply": reply, "reward": outcome.reward}
        append_record(folder, {**record, **outcome.metrics})

    def state(self) -> dict[str, float]:
        """Attributes that last from game to game, which checkpoints keep."""
        return {}

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Change attributes, as a curriculum or a resumed run does."""
        set_attributes(self, settings)

    def close(self) -> None:  # noqa: B027
        """Release whatever the task holds."""

    def _exchange(self, prompt: Prompt) -> Dialogue:
        reply = yield prompt
        score = self.reward(prompt, reply)
        outcome = score if isinstance(score, Outcome) else Outcome(float(score))
        if self.games_dir:
            self.save(prompt, reply, outcome, Path(self.games_dir))
        return outcome


def append_record(folder: Path, record: Mapping[str, Any]) -> None:
    """Add a line to a folder's `games.jsonl`."""
    append(folder / "games.jsonl", msgspec.json.encode(record, enc_hook=float) + b"\n")
