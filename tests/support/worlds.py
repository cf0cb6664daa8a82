"""Envs written for tests: random frames that use every feature, and probes with known values."""

import numpy as np

from envs.batch import Batch, Choice, Entities, Places, leading
from envs.spaces import Categorical, SelectEntity, Spaces
from envs.vector import ALL, Step, VecEnv

ROBOT, MINE, FLAG, BASE = range(4)
RICH = Spaces(
    entities={
        "Robot": ("x", "y", "angle", "hx", "hy"),
        "Mine": ("size", "y", "x"),
        "Flag": (),
        "Base": ("x", "y", "angle", "hx", "hy"),
    },
    global_features=("clock",),
    actions={
        "move": Categorical(("a", "b", "c")),
        "aim": SelectEntity(),
        "mode": Categorical(("off", "on"), is_global=True),
    },
)


def random_frame(rng, most=7):
    """A frame as a dict: one Base, and any number of the rest. Robots move and aim at mines."""
    kinds = rng.permutation([BASE, *rng.integers(0, 3, rng.integers(0, most))])
    features = rng.normal(0, 2, (len(kinds), 5)).astype(np.float32)
    features[kinds == MINE, 3:] = features[kinds == FLAG] = 0
    robots, mines = np.flatnonzero(kinds == ROBOT), np.flatnonzero(kinds == MINE)
    aimers = robots if len(mines) else robots[:0]

    def mask(rows, columns):
        allowed = rng.random((rows, columns)) < 0.6
        allowed[np.arange(rows), rng.integers(0, max(columns, 1), rows)] = True
        return allowed

    return {
        "kinds": kinds,
        "features": features,
        "visible": rng.random(len(kinds)) < 0.8,
        "clock": rng.normal(),
        "move": (robots, mask(len(robots), 3), None),
        "aim": (aimers, mask(len(aimers), len(mines)).ravel(), mines),
        "mode": (np.zeros(rng.integers(0, 2), np.int64), None, None),
    }


def batch_of(frames):
    def places(lists):
        return Places(np.array([len(x) for x in lists]), np.concatenate(lists))

    def choice(name):
        actors, allowed, targets = zip(*[frame[name] for frame in frames], strict=True)
        return Choice(
            places(actors),
            None if allowed[0] is None else np.concatenate(allowed),
            None if targets[0] is None else places(targets),
        )

    columns = [np.concatenate([f[key] for f in frames]) for key in ("features", "kinds", "visible")]
    return Batch(
        Entities(np.array([len(frame["kinds"]) for frame in frames]), *columns),
        np.array([[frame["clock"]] for frame in frames], np.float32),
        {name: choice(name) for name in RICH.actions},
    )


def random_batch(seed, size, most=7):
    rng = np.random.default_rng(seed)
    return batch_of([random_frame(rng, most) for _ in range(size)])


class Clocked(VecEnv):
    """Episodes of a fixed length. Subclasses show frames and pay rewards."""

    divisible = True

    def __init__(self, num_envs, length=1, ending="terminated"):
        self.num_envs, self.length, self.ending = num_envs, length, ending
        self.state = {name: np.zeros(num_envs, np.int64) for name in ("seed", "age", "clock")}

    def reset(self, seeds, envs=ALL):
        self.state["seed"][envs] = seeds >> np.uint64(1)
        self.state["age"][envs] = self.state["clock"][envs] = 0
        return self.observe(envs)

    def step(self, actions, envs=ALL):
        reward = np.asarray(self.pay(self.observe(envs), actions), float)
        age = self.state["age"][envs]
        age += 1
        self.state["clock"][envs] += 1
        ended, never = age == self.length, np.zeros(len(age), bool)
        final = self.show(np.arange(self.num_envs)[envs][ended]) if ended.any() else None
        age[ended] = 0
        flags = (ended, never) if self.ending == "terminated" else (never, ended)
        return Step(self.observe(envs), reward, reward, *flags, final, {})

    def observe(self, envs=ALL):
        return self.show(np.arange(self.num_envs)[envs])

    def generator(self, env):
        return np.random.default_rng([self.state["seed"][env], self.state["clock"][env]])

    def snapshot(self, envs=ALL):
        return {name: array[envs].copy() for name, array in self.state.items()}

    def restore(self, snapshot):
        self.state = {name: array.copy() for name, array in snapshot.items()}


class RandomWorld(Clocked):
    """Frames of `RICH`. Pays for each robot that takes its first move."""

    spaces = RICH

    def __init__(self, num_envs):
        super().__init__(num_envs, length=3, ending="truncated")

    def show(self, envs):
        return batch_of([random_frame(self.generator(env)) for env in envs])

    def pay(self, obs, actions):
        frames = np.repeat(np.arange(obs.size), obs.choices["move"].actors.counts)
        return np.bincount(frames, actions["move"] == 0, obs.size)


class Probe(Clocked):
    """One entity, whose feature is `feature(age, generator)`. Pays `reward(feature, action)`."""

    spaces = Spaces(entities={"Cue": ("x",)}, actions={"pick": Categorical(("a", "b"))})

    def __init__(self, num_envs, reward, feature=lambda age, generator: 0, **episodes):
        super().__init__(num_envs, **episodes)
        self.reward, self.feature = reward, feature

    def show(self, envs):
        features = [[self.feature(self.state["age"][env], self.generator(env))] for env in envs]
        places = leading(len(envs))
        entities = Entities(places.counts, np.array(features, np.float32), places.positions)
        return Batch(entities, np.zeros((len(envs), 0), np.float32), {"pick": Choice(places)})

    def pay(self, obs, actions):
        return np.broadcast_to(self.reward(obs.entities.features[:, 0], actions["pick"]), obs.size)
