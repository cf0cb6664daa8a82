"""Envs for sweeps and ranks, which other processes import by name."""

import os
import signal
from pathlib import Path

import numpy as np

import envs


class Dial(envs.Env):
    """Pays `pay` for its one step, whatever is done."""

    spaces = envs.Spaces(global_features=["x"], actions={"a": envs.Categorical(["0", "1"], True)})

    def __init__(self, pay=0.0, fate="live", unless=None):
        self.pay, self.fate, self.unless, self.steps = pay, fate, unless, 0

    def reset(self, rng):
        self.noise = rng.normal() * 0.01
        return envs.Observation(global_features=[self.noise])

    def step(self, actions):
        self.steps += 1
        if self.steps > 12 and not (self.unless and Path(self.unless).exists()):
            self.meet_fate()
        return envs.Observation(
            global_features=np.zeros(1), reward=self.pay + self.noise, terminated=True
        )

    def meet_fate(self):
        if self.fate == "raise":
            raise ValueError("the dial \x1b[31mbroke")
        if self.fate == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fate == "lose_keeper":
            Path(self.unless).touch()
            os.kill(os.getppid(), signal.SIGKILL)
