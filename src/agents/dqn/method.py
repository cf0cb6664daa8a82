"""DQN: act epsilon-greedily, and move each Q-value towards its n-step return."""

import threading
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from agents.compute import Compute
from agents.config import OptimConfig
from agents.descent import Descent
from agents.dqn.config import DQNConfig
from agents.dqn.critics import Critic, Outputs, critic_for
from agents.dqn.values import best, epsilon_greedy, huber, q_backward, q_of
from agents.frames import Frames
from agents.learner import Metrics
from agents.nets.actor_critic import ActorCritic
from agents.policy import NetworkPolicy
from agents.replay.buffer import Notes, Replay
from agents.replay.explorer import Decide
from agents.replay.options import Options, options_of
from agents.replay.target import Target
from envs.batch import Batch, Floats, Ints
from envs.streams import Keys

FIGURES = ("loss/td", "dqn/q", "dqn/error")


class DQN:
    """A `Method`. The head's logits score the options, so the likeliest is the best."""

    def __init__(
        self, config: DQNConfig, network: ActorCritic, optim: OptimConfig, compute: Compute
    ) -> None:
        self.config, self.policy = config, NetworkPolicy(network, compute)
        self.descent = Descent(optim, network, compute, FIGURES)
        self.target = Target(config, network, self.descent)
        self.notes: Mapping[str, tuple[int, ...]] = {}
        ((self._action, self._space),) = network.spaces.actions.items()
        self._local = threading.local()

    def begin(self, _replay: Replay, _frames: int, _key: np.uint64) -> None:
        """See `Method`."""
        self._local = threading.local()

    def decider(self, done: float, updates: int) -> Decide:
        """See `Method`."""
        epsilon = self.config.epsilon(done)

        def decide(batch: Batch, keys: Keys) -> tuple[Ints, Notes]:
            _, allowed, targets = batch.choices[self._action]
            options = options_of(self._space, len(keys), targets and targets.counts, allowed)
            scores = self._critic("online", len(keys)).scores(batch, updates)
            return epsilon_greedy(scores, *options, keys, epsilon), {}

        return decide

    def learn(
        self, replay: Replay, slots: Ints, weights: Floats, updates: int, key: int
    ) -> tuple[Tensor, Floats]:
        """See `Method`."""
        goal = self.goals(replay, slots, updates)
        frames, choice = replay.frames(slots), replay.moves.choice.take(slots)
        outputs, backward = self._critic("online", len(slots)).learn(frames, updates, key)
        options = self._options(frames)
        q = self._q(choice, outputs, options)
        loss, slope = huber(error := q - goal, self.config.huber_delta)
        figures = np.array([loss @ weights, q.sum(), np.abs(error).sum()])
        figures[1:] /= self.descent.config.bs
        return backward(
            *q_backward(slope * weights, choice, self.config.dueling, *options), figures
        ), error

    def goals(self, replay: Replay, slots: Ints, updates: int) -> Floats:
        """[B] some rewards, then the target network's value of the best option after them."""
        config = self.config
        gain, discount, ahead = replay.window(slots, config.n_step, config.gamma)
        frames = replay.frames(ahead)
        options = self._options(frames)
        judge = steady = self._critic("target", len(slots)).look(frames, self.target.version)
        if config.double:  # van Hasselt et al. 2016
            judge = self._critic("online", len(slots)).look(frames, updates)
        return gain + discount * self._q(best(judge.scores, *options), steady, options)

    def review(self, metrics: Metrics, done: float) -> Metrics:
        """See `Method`."""
        return metrics | {"dqn/epsilon": self.config.epsilon(done)}

    def _q(self, choice: Ints, outputs: Outputs, options: Options) -> Floats:
        return q_of(
            choice, outputs.scores, outputs.value if self.config.dueling else None, *options
        )

    def _options(self, frames: Frames[np.ndarray]) -> Options:
        actors, targets, allowed = frames.decisions[self._action]
        return options_of(
            self._space, len(actors.counts), targets and targets.counts, allowed and allowed.values
        )

    def _critic(self, name: str, rows: int) -> Critic:
        """This thread's, with room for so many frames."""
        room, critic = vars(self._local).get(name, (0, None))
        if critic is None or room < rows:
            network = self.policy.network if name == "online" else self.target.network
            room = max(rows, self.descent.config.bs)
            vars(self._local)[name] = room, (critic := critic_for(network, self.descent, room))
        return critic  # type: ignore[no-any-return]
