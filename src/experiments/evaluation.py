"""Scores a policy on whole, fresh episodes."""

from functools import partial
from pathlib import Path

import numpy as np

from agents.compute import Compute
from agents.learner import Metrics, Policy
from envs.baselines import random_actions
from envs.batch import Actions, Bools, Ints, overlay
from envs.captures import Samples, Tape, write_part
from envs.episodes import EpisodeCounter, Episodes, join_episodes, own
from envs.errors import require
from envs.factory import EnvFactory
from envs.streams import Keys, fold, keys_for
from envs.validation import check_finite
from envs.vector import Picture, VecEnv, even_slices
from experiments.config.schema import EvalConfig
from experiments.scoring import OUTCOMES, Job, Scorer, figures_of
from experiments.screen import Screen
from experiments.sides import Side, Situation, side_for

_MOST_ENVS, _MOST_FOREIGN_ENVS = 2048, 16  # other people's may be costly to build
_LEAST_STEPS, _MOST_STEPS, _PATIENCE = 1000, 100_000, 20  # for steps=auto


class Evaluator(Scorer):
    """Each episode has its own seed, so `num_envs` changes no score.

    With several players an episode is a match, and the policy takes each seat in turn.
    """

    env: VecEnv

    def __init__(
        self,
        config: EvalConfig,
        training: EnvFactory,
        player: Policy | str,
        compute: Compute,
        processes: int = 1,
        screen: Screen | None = None,
    ) -> None:
        """`player` is as `side_for` takes it, and `processes` the number that training has."""
        super().__init__(config, training, player, screen)
        self.team, factory = compute.team, self.factory
        self._is_built_in = factory.config.kind == "built_in"
        most = _MOST_ENVS if self._is_built_in else _MOST_FOREIGN_ENVS
        matches = min(config.num_envs or max(most, config.processes or 0), config.episodes)
        processes = config.processes or min(processes, matches)
        self.env = env = factory.open(matches * factory.players(), processes)
        halves = env.divisible and not env.lockstep and compute.device.type == "cpu"
        self._lanes = even_slices(env.num_envs, min(1 + halves, matches), env.players)
        try:
            side = partial(side_for, env=env, compute=compute, greedy=config.greedy)
            self._opponent = side(config.opponent) if config.opponent else None
            self._subject = (
                self._opponent if self._opponent and config.opponent_only else side(player)
            )
            self._try_out(factory.config.name)
        except BaseException:
            self.close()
            raise
        self.ranks = not config.opponent_only and (env.players == 1 or bool(self._opponent))

    def render(self) -> Picture | None:
        return self.env.render(0)

    def close(self) -> None:
        self.env.close()

    def evaluate(self, job: Job) -> Metrics:
        config, players = self.config, self.env.players
        keys, count = keys_for(job.seed, job.stream, config.episodes), self.env.num_envs // players

        def play(lane: slice) -> tuple[Episodes, list[Samples]]:
            tape, width = self._tape(job), (lane.stop - lane.start) // players
            waves = [
                np.arange(first, min(first + width, len(keys)))
                for first in range(lane.start // players, len(keys), count)
            ]
            episodes = [self._play(lane.start, keys[wave], wave, job, tape) for wave in waves]
            return join_episodes(episodes), tape.pieces

        lanes = list((self.team.map if self.team.is_forked else map)(play, self._lanes))
        pieces = [piece for _, own in lanes for piece in own]
        samples = self._tape(job).first(pieces) if self.team.is_leader else None
        if job.capture and samples:
            write_part(*job.capture, self.env.spaces, samples)
        return figures_of(join_episodes(episodes for episodes, _ in lanes))

    def save_games(self, folder: Path) -> None:
        require(hasattr(self.env, "games_dir"), f"{self.factory.config.name} has no games to save")
        super().save_games(folder)
        self.env.configure({"first_games_only": True})  # later ones are played at random

    def _try_out(self, name: str) -> None:
        """Refuse now what would fail later, such as frames too large for the policy."""
        env, config = self.env, self.config
        require(
            env.players > 1 or not config.opponent or config.opponent_only,
            f"{name} has one player, so an opponent needs opponent_only=true",
        )
        require(
            not config.capture_logits
            or (hasattr(self.player, "logits") and not config.opponent_only),
            "capture_logits needs a network as the player",
        )
        size = env.num_envs if env.lockstep else env.players
        keys, envs = keys_for(0, "trial", size), slice(0, size)
        self._subject(Situation(envs, env.reset(keys, envs), keys), np.ones(size, np.bool_))
        wants_pictures = config.capture_videos or self._screen
        require(not wants_pictures or env.render(0) is not None, f"{name} has no pictures to show")

    def _most_steps(self, job: Job) -> int:
        """A greedy policy may go round in circles, in a slow env with no limit of its own."""
        if self.config.steps != "auto":
            return self.config.steps
        if self._is_built_in or job.usual_length is None:
            return _MOST_STEPS
        return int(np.clip(_PATIENCE * job.usual_length, _LEAST_STEPS, _MOST_STEPS))

    def _tape(self, job: Job) -> Tape:
        config = self.config
        logits = getattr(self.player, "logits", None) if config.capture_logits else None
        room = config.capture_samples if job.capture else None
        return Tape(room or 0, config.capture_samples_subsample, logits, by_env=True)

    def _play(self, first: int, keys: Keys, numbers: Ints, job: Job, tape: Tape) -> Episodes:
        """The first episode of one match per key. Of later ones, short ones would abound."""
        env, players = self.env, self.env.players
        size = env.num_envs if env.lockstep else len(keys) * players
        envs = slice(first, first + size)
        counter = EpisodeCounter(size)
        matches, seats = np.divmod(np.arange(size), players)
        playing = matches < len(keys)
        keys = keys.take(matches, mode="wrap")
        numbers = numbers.take(matches, mode="wrap")
        is_subject, returns, finished = seats == numbers % players, np.zeros(size), []
        scored, obs = playing & is_subject, env.reset(keys, envs)
        draws = fold(keys, np.uint64(2**63) + seats.astype(np.uint64))  # apart from the envs' own
        with self._watching(job, is_first=numbers[0] == 0) as watch:
            for t in range(self._most_steps(job)):
                if playing[0]:
                    watch(f"step {t:,}, return {returns[0]:.4g}")
                now = Situation(envs, obs, fold(draws, np.uint64(t)))
                actions = self._actions(now, playing, is_subject)
                step = env.step(actions, envs)
                check_finite(env.spaces, step, partial(_where, first, t + 1))
                own_moves = playing & is_subject if self._opponent else playing
                tape.add(obs, actions, step, wanted=own_moves, keys=now.keys, env=numbers, time=t)
                obs, ended, returns = step.obs, step.ended, returns + step.reward * playing
                counted = (playing & is_subject)[ended]
                finished.append({k: v[counted] for k, v in counter.count(step).items()})
                playing &= ~ended
                if not playing.any():
                    break
        so_far = {"return": counter.returns, "length": counter.lengths, **own(env.figures(envs))}
        finished.append({name: values[playing & is_subject] for name, values in so_far.items()})
        episodes = join_episodes(finished) | {"cut": playing[scored]}
        if players > 1:
            best_other = np.where(is_subject, -np.inf, returns).reshape(-1, players).max(1)
            outcomes = np.sign(returns[is_subject] - best_other)[scored[is_subject]]
            episodes |= {name: outcomes == sign for name, sign in OUTCOMES.items()}
        return episodes

    def _actions(self, now: Situation, playing: Bools, is_subject: Bools) -> Actions:
        """Envs whose episode is over move at random, which costs least."""
        sides: list[tuple[Side, Bools]] = [(self._subject, playing)]
        if self._opponent and self._opponent is not self._subject:
            sides = [(self._subject, playing & is_subject), (self._opponent, playing & ~is_subject)]
        if sides[0][1].all():
            return self._subject(now, playing)
        actions = random_actions(self.env.spaces, now.obs, now.keys)
        for side, chosen in sides:
            if chosen.any():
                actions = overlay(now.obs, actions, chosen, side(now, chosen))
        return actions


def _where(first: int, step: int, frame: int) -> str:
    return f"evaluation's env {first + frame} at step {step}"
