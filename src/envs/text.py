"""The contract of tasks for language models: prompts, and a reward. See docs/grpo.md."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from envs.errors import EnvError, as_number, require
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

    def __post_init__(self) -> None:
        if isinstance(self.choices, np.ndarray):
            vars(self)["choices"] = self.choices.tolist()
        if not isinstance(self.text, str):
            raise EnvError(f"a prompt's text must be one string, not {self.text!r:.100}")
        if isinstance(self.choices, str) or not all(isinstance(x, str) for x in self.choices):
            raise EnvError(f"a prompt's choices must list strings, not {self.choices!r:.100}")


@dataclass(frozen=True)
class Outcome:
    """How a game ended."""

    reward: float
    metrics: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self)["reward"] = as_number(self.reward, "reward")
        vars(self)["metrics"] = {name: as_number(x, name) for name, x in self.metrics.items()}


Dialogue = Generator[Prompt, str, Outcome]
"""One game. It yields each prompt, is sent the reply, and returns how it ended."""


class TextTask:
    """By default a game is one prompt and its reply. Override `games` for longer ones."""

    players: int = 1  # 2 if some prompts are `for_rival`
    games_dir: str | None = None  # where finished games are saved

    def prompt(self, rng: np.random.Generator) -> Prompt:  # noqa: ARG002
        """Draw a problem."""
        raise EnvError(f"{type(self).__name__} must define `prompt`")

    def reward(self, prompt: Prompt, reply: str) -> float | Outcome:  # noqa: ARG002
        """Score a reply."""
        raise EnvError(f"{type(self).__name__} must define `reward`")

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
        append_record(folder, {**record, **outcome.metrics, **record})

    def state(self) -> dict[str, float]:
        """Attributes that last from game to game, which checkpoints keep."""
        return {}

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Change attributes, as a curriculum or a resumed run does."""
        set_attributes(self, settings)

    def close(self) -> None:
        """Release whatever the task holds."""

    def _exchange(self, prompt: Prompt) -> Dialogue:
        reply = yield prompt
        score = self.reward(prompt, reply)
        outcome = score if isinstance(score, Outcome) else Outcome(score)
        if self.games_dir:
            self.save(prompt, reply, outcome, Path(self.games_dir))
        return outcome


def append_record(folder: Path, record: Mapping[str, Any]) -> None:
    """Add a line to a folder's `games.jsonl`."""
    append(folder / "games.jsonl", msgspec.json.encode(record, enc_hook=float) + b"\n")
