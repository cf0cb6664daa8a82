"""Envs as users write them."""

import os
import random
import signal
import sys
import time
from copy import deepcopy

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import envs


class Yard(envs.Env):
    """Uses all of our API, and every global generator. `log` holds the actions that it got."""

    spaces = envs.Spaces(
        entities={"Robot": ["x", "y"], "Crate": ["weight"], "Flag": []},
        global_features=["clock"],
        actions={
            "move": envs.Categorical(["left", "right", "stay"]),
            "lift": envs.SelectEntity(),
            "push": envs.Continuous([0, -np.inf], [2, np.inf]),
            "mode": envs.Categorical(["off", "on"], is_global=True),
        },
    )

    def __init__(self, level: int = 1):
        self.level, self.log, self.bias = level, [], random.random() + np.random.rand()

    def reset(self, rng):
        self.rng, self.clock, self.first_level = rng, 0, self.level
        return self.observe()

    def step(self, actions):
        self.log.append(actions)
        self.clock += 1
        reward = sum(x == "left" for x in actions["move"].values()) + self.bias
        ends = {"terminated": random.random() < 0.1, "truncated": self.clock == 7}
        metrics = {"level": self.level} | ({"late": 1} if self.clock > 3 else {})
        return self.observe(reward=reward, metrics=metrics, **ends)

    def observe(self, **outcome):
        count = self.rng.integers(0, 4)
        robots = {f"r{i}": (np.random.randn(), torch.rand(()).item()) for i in range(count)}
        crates = {(i, "crate"): [random.random()] for i in range(self.rng.integers(1, 4))}
        return envs.Observation(
            entities={"Crate": crates, "Robot": robots, "Flag": [()] * self.clock},
            global_features=[self.clock + (self.first_level + 2 * self.level - 3) / 100],
            asks={
                "move": envs.Ask("Robot", allowed=[True, True, False] if count > 1 else None),
                "lift": envs.Ask(list(robots)[::-1], "Crate"),
                "push": envs.Ask(list(robots)[:1]),
            },
            hidden=list(crates)[1:],
            **outcome,
        )


class Counter(gymnasium.Env):
    """Shows 0, 1, 2 and so on, pays what it shows, and ends at `length`."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)

    def __init__(self, length=3, truncates=False):
        self.length, self.truncates, self.buffer = length, truncates, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0] = 0  # the same array every time, as thrifty envs do
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        over = bool(self.buffer[0] == self.length)
        flags = over and not self.truncates, over and self.truncates
        return self.buffer, float(self.buffer[0]), *flags, {"seen": self.buffer[0], "length": 9}


class Echo(gymnasium.Env):
    """Shows samples of any space, and insists that actions lie in theirs."""

    def __init__(
        self,
        observation_space=Counter.observation_space,
        action_space=Counter.action_space,
        mask=None,
    ):
        self.observation_space = deepcopy(observation_space)
        self.action_space, self.mask, self.log = action_space, mask, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[::4]

    def step(self, action):
        if action is not None:
            assert self.action_space.contains(action), action
            self.log.append(action)
        info = {} if self.mask is None else {"action_mask": self.mask}
        return self.observation_space.sample(), 0.0, False, self.np_random.random() < 0.1, info


class Faulty(Counter):
    """Fails in one way or another at its 25th step, unless the file `cure` exists."""

    def __init__(self, fault, cure="cure"):
        super().__init__(length=10)
        self.fault, self.cure, self.total = fault, cure, 0

    def step(self, action):
        self.total += 1
        if self.total == 25 and not os.path.exists(self.cure):  # noqa: PTH110
            getattr(self, self.fault)()
        return super().step(action)

    def raises(self):
        raise KeyError("no such lever")

    def quits(self):
        sys.exit(3)

    def exits(self):
        os._exit(3)

    def crashes(self):
        os.kill(os.getpid(), signal.SIGSEGV)

    def hangs(self):
        print("hanging", flush=True)
        time.sleep(600)
