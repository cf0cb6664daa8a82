"""Plays the games of a text task side by side, for training and evaluation alike."""

import math
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from agents.grpo.policy import LanguagePolicy
from agents.grpo.replies import Reply
from envs.classes import blaming
from envs.episodes import Episodes, own, tabulate
from envs.errors import EnvError
from envs.streams import Keys, fold
from envs.text import Dialogue, Outcome, Prompt, TextTask

_MOST_REPLIES = 100_000  # in one game


class Played(NamedTuple):
    """A finished game."""

    replies: list[Reply]  # the policy's own, without those that it gave as the rival
    outcome: Outcome


class Rival(NamedTuple):
    """Other weights, which answer the prompts `for_rival` in some games."""

    games: Container[int] = ()
    seated: Callable[[], AbstractContextManager[object]] = nullcontext


def start(task: TextTask, keys: Keys, size: int) -> list[Dialogue]:
    """A group of games for each key."""
    with blaming("the task"):
        return [x for key in keys.tolist() for x in task.games(np.random.default_rng(key), size)]


def play(
    policy: LanguagePolicy,
    games: Sequence[Dialogue],
    keys: Keys | None,
    rival: Rival = Rival(),  # noqa: B008
    watch: Callable[[Prompt, str], None] | None = None,
) -> list[Played]:
    """Draw with one key per game, or take the likeliest tokens. `watch` sees the first game."""
    replies: list[list[Reply]] = [[] for _ in games]
    latest = [_advance(game, None) for game in games]
    for turn in range(_MOST_REPLIES):
        asking = {i: x for i, x in enumerate(latest) if isinstance(x, Prompt)}
        if not asking:
            return [Played(*x) for x in zip(replies, latest, strict=True)]  # type: ignore[arg-type]
        others = [i for i, x in asking.items() if x.for_rival and i in rival.games]
        for side, seated in (sorted(asking.keys() - others), nullcontext), (others, rival.seated):
            if not side:
                continue
            with seated():
                draws = None if keys is None else fold(keys[side], np.uint64(turn))
                written = policy.write([asking[i] for i in side], draws)
            for i, reply in zip(side, written, strict=True):
                text = policy.model.decode(reply.tokens)
                replies[i] += [reply] * (not asking[i].for_rival)
                if watch and i == 0:
                    watch(asking[i], text)
                latest[i] = _advance(games[i], text)
    raise EnvError(f"a game of the task has not ended after {_MOST_REPLIES:,} replies")


def episodes_of(games: Sequence[Played]) -> Episodes:
    """The reward, the number of replies and the task's own figures of each game."""
    common = [{"return": x.outcome.reward, "length": len(x.replies)} for x in games]
    return tabulate(common) | own(tabulate([x.outcome.metrics for x in games]))


def _advance(game: Dialogue, reply: str | None) -> Prompt | Outcome:
    with blaming("the task"):
        try:
            news = next(game) if reply is None else game.send(reply)
        except StopIteration as stop:
            if not (isinstance(stop.value, Outcome) and math.isfinite(stop.value.reward)):
                raise EnvError(f"a game must end with a finite reward, not {stop.value}") from None
            return stop.value
    if not isinstance(news, Prompt):
        raise EnvError(f"a task must ask with an envs.Prompt, not a {type(news).__name__}")
    return news
