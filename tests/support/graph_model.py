"""A known model to search: random tables over a few states."""

import numpy as np

from agents.search.searches import Outcome, Root


class GraphModel:
    def __init__(self, seed, actions, states=50):
        self.rng = rng = np.random.default_rng(seed)
        self.next = rng.integers(states, size=(states, actions))
        self.reward, self.logits = rng.normal(size=(2, states, actions)).astype(np.float32)
        self.discount = np.float32(rng.choice([0, 0.9, 0.9, 0.9], (states, actions)))
        self.value = rng.normal(size=states).astype(np.float32)

    def root(self, size):
        state, allowed = np.arange(size), self.rng.random(self.logits[:size].shape) < 0.7
        allowed[state, self.rng.integers(allowed.shape[1], size=size)] = True
        return Root(state, self.logits[state], self.value[state], allowed)

    def step(self, state, action):
        after = self.next[state, action]
        edge = self.reward[state, action], self.discount[state, action]
        return Outcome(after, *edge, self.logits[after], self.value[after])
