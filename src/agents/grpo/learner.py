"""Group relative policy optimisation."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched, chain

import numpy as np
import torch
from torch import Tensor

from agents.config import OptimConfig, SelfPlayConfig
from agents.descent import Descent
from agents.grpo import games, objective
from agents.grpo.games import Played
from agents.grpo.objective import Lesson
from agents.grpo.passes import LEARNING, passes
from agents.grpo.policy import LanguagePolicy
from agents.grpo.replies import Reply, Scores, score
from agents.grpo.selves import Selves
from agents.learner import Metrics, State, nested, part
from envs.classes import blaming
from envs.episodes import training_figures
from envs.errors import EnvError, require
from envs.streams import Keys, fold, key_for, keys_for
from envs.text import TextTask

Group = list[Played]
Loss = Callable[[Scores, list[Lesson]], tuple[Tensor, Tensor]]
_ROUNDS = 4  # in which DAPO looks for groups whose rewards differ
_EPSILON = 1e-8  # for Adam, since a large model's gradients are small


class GRPO:
    """A `Learner` and an `Archive`. It counts games."""

    def __init__(
        self,
        optim: OptimConfig,
        self_play: SelfPlayConfig,
        policy: LanguagePolicy,
        task: TextTask,
        *,
        seed: int,
    ) -> None:
        self.config, self.policy, self.task, self.seed = policy.config, policy, task, seed
        self.model, self.compute = policy.model, policy.model.compute
        self.steps, self.total_steps = 0, self.config.budget
        require(
            (optim.lr_warmup_steps or 0) < self.total_steps,
            f"optim.lr_warmup_steps must be less than the run's {self.total_steps:,} games",
        )
        self.descent = Descent(optim, self.model, self.compute, objective.FIGURES, epsilon=_EPSILON)
        weights = self.descent.optimizers[0].weights
        self._selves = Selves(weights, self_play if task.players > 1 else None, seed)
        self.pieces, self.piece = self._selves.pieces, self._selves.piece

    def describe(self) -> dict[str, str]:
        """The sizes that it chose, for the banner."""
        config, net = self.config, self.model.config
        adapters = f"LoRA of rank {net.lora_rank}" if net.lora_rank else "full weights"
        sharing = "its group" if self.model.shares_prompts else "each reply, as this model needs"
        groups = f"{config.groups(config.train_every)} group(s) of {config.num_generations}"
        return {
            "network": f"{net.model}, {adapters}, {self.descent.describe()}",
            "update": f"{config.method} on {groups}; a prompt runs once for {sharing}",
        }

    def step(self, remaining: float) -> Metrics:
        """One update."""
        config, started = self.config, time.perf_counter()
        is_warming = self.steps < config.warm_start
        end = config.warm_start if is_warming else self.total_steps
        count = min(config.games_an_update, end - self.steps)
        rate = self.descent.rate(self.steps, count, self.total_steps, remaining)
        before = self.task.state()
        try:
            metrics = self._imitate(count, rate) if is_warming else self._reinforce(count, rate)
        except EnvError:
            self.task.configure(before)  # so that a resumed run plays this update as it would have
            raise
        self.steps += count
        spent = time.perf_counter() - started - metrics.get("time/rollout", 0)
        return metrics | {"time/update": spent}

    def state(self) -> State:
        """All that `restore` needs besides the policy and the pieces."""
        own = {k: torch.tensor(np.array(x)) for k, x in self.task.state().items()}
        return {"steps": torch.tensor(self.steps)} | nested("task", own) | self.descent.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.steps = int(state["steps"])
        self.task.configure({name: part("task", state)[name].item() for name in self.task.state()})
        self.descent.restore(state)
        self._selves.restore(state)

    def gradient(self, batch: Sequence[list[Lesson]]) -> Tensor:
        """The `Descent` total of the lessons of some games."""
        config, counts = self.config, [sum(len(x.advantage) for x in game) for game in batch]
        lessons = [
            lesson._replace(weight=weight)
            for game, weight in zip(batch, objective.weights(counts, config), strict=True)
            for lesson in game
            if config.pull or config.method == "ppo" or lesson.advantage.any()
        ]
        return self._total(lessons, config.temperature, partial(objective.objective, config))

    def estimate(self, groups: Sequence[Group]) -> list[list[Lesson]]:
        """The lessons of each game."""
        config, played = self.config, list(chain(*groups))
        rewards = np.array([[x.outcome.reward for x in group] for group in groups], float)
        if config.shuffle_rewards:
            rewards = self._generator("control").permuted(rewards, axis=1)
        skips_cut = config.method == "dapo"
        replies = [
            [x for x in y.replies if x.places and not (skips_cut and x.is_cut)] for y in played
        ]
        values = [np.array([value for x in own for value in x.values]) for own in replies]
        if config.method == "ppo":
            pairs = zip(values, rewards.ravel(), strict=True)
            gains = [objective.token_advantages(*pair, config.gae_lambda) for pair in pairs]
            targets, every = list(map(np.add, gains, values)), np.concatenate(gains)
            if len(every) > 1:
                gains = [(x - every.mean()) / (every.std() + 1e-8) for x in gains]
        else:
            by_game = objective.group_advantages(rewards, config.method).ravel()
            gains, targets = list(map(np.full_like, values, by_game)), values
        reference = self._reference(list(chain(*replies)))
        return [
            [
                Lesson(reply, gain[run], target[run], reference[id(reply)])
                for reply, run in zip(own, _runs(own), strict=True)
            ]
            for own, gain, target in zip(replies, gains, targets, strict=True)
        ]

    def _reinforce(self, count: int, rate: float) -> Metrics:
        config, descent, started = self.config, self.descent, time.perf_counter()
        size = config.num_generations
        update = (self.steps - config.warm_start) // config.games_an_update
        self._selves.prepare(update, keeps_first=bool(config.pull))
        groups, seen = self._collect(config.groups(count))
        seconds, lessons = time.perf_counter() - started, self.estimate(groups)
        descent.figures = objective.FIGURES
        for epoch in range(descent.config.update_epochs):
            order = self._generator("shuffle", epoch).permutation(len(groups))
            for batch in batched(order, config.groups(descent.config.bs), strict=False):
                total = self.gradient([x for i in batch for x in lessons[i * size :][:size]])
                descent.note(total)
                descent.step(total, rate)
        moot = ["grpo/kl"] * (not config.pull) + ["loss/value"] * (config.method != "ppo")
        metrics = {k: x for k, x in descent.report(rate, self.steps).items() if k not in moot}
        played = list(chain(*seen))
        replies = [reply for game in played for reply in game.replies]
        return metrics | {
            **training_figures(games.episodes_of(played)),
            "grpo/equal_groups": sum(map(_is_equal, seen)) / len(seen),
            "grpo/reply_tokens": sum(len(x.tokens) for x in replies) / max(len(replies), 1),
            "grpo/cut": sum(x.is_cut for x in replies) / max(len(replies), 1),
            "time/rollout": seconds,
        }

    def _collect(self, count: int) -> tuple[list[Group], list[Group]]:
        """Groups to learn from, and all that were played. DAPO replaces those of equal rewards."""
        seen: list[Group] = []
        for attempt in range(_ROUNDS if self.config.method == "dapo" else 1):
            if missing := count - sum(not _is_equal(group) for group in seen):
                seed = key_for(self.seed, "groups", self.steps, attempt)
                seen += self._play(keys_for(seed, "start", missing))
        return sorted(seen, key=_is_equal)[:count], seen

    def _play(self, keys: Keys) -> list[Group]:
        size = self.config.num_generations
        draws = fold(keys[:, None], np.arange(size, dtype=np.uint64)).ravel()
        rival = self._selves.rival(keys.repeat(size))
        played = games.play(self.policy, games.start(self.task, keys, size), draws, rival)
        return [list(group) for group in batched(played, size, strict=True)]

    def _reference(self, replies: list[Reply]) -> dict[int, np.ndarray]:
        """By the id of each reply."""
        if not self.config.pull:
            return {id(reply): np.array(reply.log_probs) for reply in replies}

        @torch.no_grad()
        def of_pass(bundles: list[list[Reply]]) -> dict[int, np.ndarray]:
            own = list(chain(*bundles))
            every = score(self.model, bundles, self.config.temperature).log_prob.cpu().numpy()
            return {id(reply): every[run] for reply, run in zip(own, _runs(own), strict=True)}

        with self._selves.as_at_first():
            found = self.compute.team.map(of_pass, self._passes(replies, lambda reply: reply))
        return {number: x for own in found for number, x in own.items()}

    def _imitate(self, count: int, rate: float) -> Metrics:
        """Raise the likelihood of the task's answers among all tokens, which teaches their form."""
        model, descent = self.model, self.descent
        with blaming("the task"):
            keys = keys_for(self.seed, "lessons", count, self.steps).tolist()
            prompts = [self.task.lesson(np.random.default_rng(key)) for key in keys]
        answers = model.encode_replies([str(x.answer) for x in prompts])
        replies = [
            Reply(model.encode_prompt(x.text), y, places=[*range(len(y))], options=[None] * len(y))
            for x, y in zip(prompts, answers, strict=True)
        ]
        descent.figures, nothing = ("loss/clone",), np.empty(0)
        for batch in batched(replies, descent.config.bs, strict=False):
            weight = 1 / sum(len(reply.places) for reply in batch)
            lessons = [Lesson(reply, nothing, nothing, nothing, weight) for reply in batch]
            total = self._total(lessons, 1.0, objective.imitation)
            descent.note(total)
            descent.step(total, rate)
        return descent.report(rate, self.steps)

    def _total(self, lessons: list[Lesson], temperature: float, loss: Loss) -> Tensor:
        """The gradient of a loss, the loss, and its figures as means over the decisions."""
        decisions = sum(len(lesson.reply.places) for lesson in lessons)
        if not decisions:
            weights = self.descent.optimizers[0].weights
            return weights.new_zeros(len(weights) + len(self.descent.figures))

        def of_pass(bundles: list[list[Lesson]]) -> Tensor:
            new = score(self.model, [[x.reply for x in own] for own in bundles], temperature)
            value, figures = loss(new, list(chain(*bundles)))
            return self.descent.total(value, torch.cat([value.detach()[None], figures / decisions]))

        chunks = self._passes(lessons, lambda lesson: lesson.reply)
        return self.compute.total(of_pass, chunks, waiting=4 if self.model.config.lora_rank else 1)

    def _passes[Item](
        self, items: list[Item], reply_of: Callable[[Item], Reply]
    ) -> list[list[list[Item]]]:
        return passes(
            items,
            reply_of,
            lambda item: reply_of(item).places[-1],
            shared=self.model.shares_prompts,
            tokens=LEARNING[self.compute.device.type],
            prompts=self.descent.config.micro_bs,
            halves=self.compute.device.type == "cpu",
        )

    def _generator(self, stream: str, *path: int) -> np.random.Generator:
        return np.random.default_rng(key_for(self.seed, stream, self.steps, *path))


def _is_equal(group: Group) -> bool:
    return len({game.outcome.reward for game in group}) == 1


def _runs(replies: Sequence[Reply]) -> Iterator[slice]:
    """Where the decisions of each reply lie among those of all."""
    start = 0
    for reply in replies:
        yield slice(start, start := start + len(reply.places))
