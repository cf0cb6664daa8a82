"""PUCT and Gumbel search, with one call to the model for each simulation."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agents.search import trees
from agents.search.config import SearchConfig
from agents.search.trees import COUNT, GUESS, TOTAL, VISITS, Q, Sigma, Trees
from envs.batch import Bools, Doubles, Floats, Ints
from envs.jit import array_jit
from envs.streams import Keys, fold, to_unit


class Root(NamedTuple):
    """Where B searches start."""

    state: NDArray[Any]  # [B, ...] whatever the step function takes
    logits: Floats  # [B, actions]
    value: Floats  # [B]
    allowed: Bools | None = None  # [B, actions]


class Outcome(NamedTuple):
    """What one action in each of B states leads to."""

    state: NDArray[Any]
    reward: Floats
    discount: Floats  # 0 where nothing follows, and negative where the other player moves next
    logits: Floats
    value: Floats


class Found(NamedTuple):
    """What B searches conclude."""

    action: Ints
    policy: Floats  # [B, actions] the improved probabilities to learn from
    value: Floats  # of each root, under that policy
    visits: Ints  # [B, actions]


Step = Callable[[NDArray[Any], Ints], Outcome]


def search(
    config: SearchConfig, root: Root, step: Step, keys: Keys | None = None, done: float = 1.0
) -> Found:
    """With a key for each root it explores, as it should with the share `done` of a run behind."""
    shape = root.logits.shape
    if config.kind == "gumbel" or not config.simulations:
        return gumbel_search(
            config, root, step, np.zeros(shape) if keys is None else _gumbels(keys, shape[1])
        )
    if keys is None:
        return puct_search(config, root, step, None)
    found = puct_search(config, root, step, _gammas(keys, shape[1], config.dirichlet_alpha))
    temperature = config.temperature + (config.final_temperature - config.temperature) * done
    with np.errstate(divide="ignore"):
        scores = np.log(found.visits) + temperature * _gumbels(keys, shape[1])
    return found._replace(action=scores.argmax(1))


def puct_search(config: SearchConfig, root: Root, step: Step, noise: Doubles | None) -> Found:
    """MuZero's search. `noise` holds gamma variates, whose shares are Dirichlet's."""
    logits = _masked(root)
    if noise is not None:
        noise, share = np.where(logits > -np.inf, noise + 1e-300, 0), config.exploration_fraction
        prior = (1 - share) * _softmax(logits) + share * noise / noise.sum(1, keepdims=True)
        logits = np.where(logits > -np.inf, np.log(prior + 1e-300), logits)

    def descend(own: Trees, _simulation: int, *result: Ints) -> None:
        trees.descend_puct(*own, config.c_puct, *result)

    _, visits, value = _grow(root, logits, step, config.simulations, descend)
    return Found(visits.argmax(1), (visits / config.simulations).astype(np.float32), value, visits)


def gumbel_search(config: SearchConfig, root: Root, step: Step, noise: Doubles) -> Found:
    """Sequential halving among the top actions under Gumbel `noise` (Danihelka et al. 2022)."""
    logits, scratch = _masked(root), np.empty(root.logits.shape[1])
    considered = np.minimum((logits > -np.inf).sum(1), config.considered)
    due = _halvings(int(considered.max()), config.simulations).take(considered, 1)
    sigma = float(config.value_scale), float(config.least_gap)

    def descend(own: Trees, simulation: int, *result: Ints) -> None:
        trees.descend_gumbel(own.edges, own.nodes, sigma, noise, due[simulation], scratch, *result)

    own, visits, value = _grow(root, logits, step, config.simulations, descend)
    action, improved = _conclude(own.edges, own.nodes, sigma, noise)
    if config.simulations:  # halving spends most visits on worse actions, so their mean is too low
        shares = _softmax(np.where(visits > 0, improved, -np.inf))
        value = (shares * own.edges[:, 0, Q]).sum(1).astype(np.float32)
    return Found(action, _softmax(improved).astype(np.float32), value, visits)


def _grow(
    root: Root, logits: Doubles, step: Step, simulations: int, descend: Callable[..., None]
) -> tuple[Trees, Ints, Floats]:
    """The trees, and their roots' visits and values."""
    own, size = Trees(*trees.plant(logits, root.value, simulations)), len(logits)
    states = np.empty((simulations + 1, *root.state.shape), root.state.dtype)
    states[0], each, (parents, actions) = root.state, np.arange(size), np.empty((2, size), np.int64)
    for simulation in range(simulations):
        descend(own, simulation, parents, actions)
        outcome = step(states[parents, each], actions)
        if [x.shape for x in outcome[1:]] != [(size,), (size,), logits.shape, (size,)]:
            raise ValueError(f"the step function gave the shapes {[x.shape for x in outcome]}")
        states[simulation + 1] = outcome.state
        trees.expand(*own, simulation + 1, parents, actions, *outcome[1:])
    value = (own.nodes[:, 0, TOTAL] / own.nodes[:, 0, COUNT]).astype(np.float32)
    return own, own.edges[:, 0, VISITS].astype(np.int64), value


@lru_cache(maxsize=16)
def _halvings(most: int, simulations: int) -> Ints:
    """[simulations, most + 1] by the number considered, the visits of the action to try next.

    Each phase gives an equal share of the simulations to the better half of those left.
    """
    table = np.zeros((simulations, most + 1), np.int64)
    for considered in range(1, most + 1):
        phases, alive, widths = max(math.ceil(math.log2(considered)), 1), considered, list[int]()
        while sum(widths) < simulations:
            widths += [alive] * max(simulations // (phases * alive), 1)
            alive = max(alive // 2, min(considered, 2))
        table[:, considered] = np.arange(len(widths)).repeat(np.array(widths, np.int64))[
            :simulations
        ]
    return table


def _masked(root: Root) -> Doubles:
    """A model gone wrong is its learner's to report, so each root keeps some action."""
    logits = np.nan_to_num(root.logits.astype(float))
    allowed = np.ones(logits.shape, np.bool_) if root.allowed is None else root.allowed
    possible = allowed & (root.logits != -np.inf)
    return np.where(np.where(possible.any(1, keepdims=True), possible, allowed), logits, -np.inf)


def _softmax(logits: Doubles) -> Doubles:
    weights: Doubles = np.exp(logits - logits.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    return weights


@array_jit
def _conclude(edges: Doubles, nodes: Doubles, sigma: Sigma, noise: Doubles) -> tuple[Ints, Doubles]:
    action, improved = np.empty(len(edges), np.int64), np.empty_like(noise)
    for tree in range(len(edges)):
        trees.improve(edges[tree, 0], nodes[tree, 0, GUESS], sigma, improved[tree])
        action[tree] = trees.best_with(
            edges[tree, 0], improved[tree], noise[tree], edges[tree, 0, VISITS].max()
        )
    return action, improved


def _gumbels(keys: Keys, count: int) -> Doubles:
    uniform = to_unit(fold(keys[:, None], np.arange(count, dtype=np.uint64)))
    noise: Doubles = -np.log(-np.log(uniform + 2.0**-54 * (uniform == 0)))
    return noise


@array_jit
def _gammas(keys: Keys, count: int, alpha: float) -> Doubles:
    values = np.empty((len(keys), count))
    for tree, key in enumerate(keys):
        np.random.seed(key >> np.uint64(32))  # Numba's own generator, of which each thread has one
        for action in range(count):
            values[tree, action] = np.random.gamma(alpha, 1.0)
    return values
