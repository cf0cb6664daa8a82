"""B trees in arrays. Simulation i adds node i to each, and node 0 is the root."""

import math
from typing import NamedTuple

import numpy as np

from envs.batch import Doubles, Floats, Ints
from envs.jit import array_jit, inline_jit, unchecked_jit

Sigma = tuple[float, float]  # the settings `value_scale` and `least_gap`
LOGIT, PRIOR, CHILD, VISITS, Q = range(5)  # what is known of each action of a node
PARENT, ACTION, REWARD, DISCOUNT, GUESS, TOTAL, COUNT = range(7)  # and of the node itself
_C_BASE = 19_652  # PUCT's c2
_C_VISIT = 50  # in Gumbel's sigma


class Trees(NamedTuple):
    """An action that is ruled out has the logit -inf, and one never tried has the child 0."""

    edges: Doubles  # [B, nodes, 5, actions]
    nodes: Doubles  # [B, nodes, 7]: GUESS is the model's value, and TOTAL the sum of COUNT returns
    bounds: Doubles  # [B, 2] the lowest and highest Q-value so far, or the root's guess


@array_jit
def plant(logits: Doubles, value: Floats, simulations: int) -> tuple[Doubles, Doubles, Doubles]:
    """The fields of `Trees` that are only roots."""
    size, actions = logits.shape
    edges = np.empty((size, simulations + 1, 5, actions))
    nodes = np.empty((size, simulations + 1, 7))
    bounds = np.empty((size, 2))
    for tree in range(size):
        _fill(edges[tree, 0], nodes[tree, 0], logits[tree], value[tree])
        bounds[tree] = value[tree]
    return edges, nodes, bounds


@inline_jit
def _fill(edges: Doubles, node: Doubles, logits: Floats | Doubles, value: float) -> None:
    top, total = -math.inf, 0.0
    for logit in logits:
        top = max(top, logit)
    for action, logit in enumerate(logits):
        edges[LOGIT, action], edges[PRIOR, action] = logit - top, math.exp(logit - top)
        edges[CHILD, action] = edges[VISITS, action] = edges[Q, action] = 0
        total += edges[PRIOR, action]
    for action in range(len(logits)):
        edges[PRIOR, action] /= total
    node[GUESS], node[TOTAL], node[COUNT] = value, value, 1


@unchecked_jit
def expand(
    edges: Doubles, nodes: Doubles, bounds: Doubles, new: int, parents: Ints, actions: Ints,
    reward: Floats, discount: Floats, logits: Floats, value: Floats,
) -> None:  # fmt: skip
    """Add the node `new` to each tree, and back its value up to the root."""
    for tree in range(len(edges)):
        own, node, gain = nodes[tree], new, float(value[tree])
        _fill(edges[tree, new], own[new], logits[tree], gain)
        own[new, PARENT], own[new, ACTION] = parents[tree], actions[tree]
        own[new, REWARD], own[new, DISCOUNT] = reward[tree], discount[tree]
        edges[tree, parents[tree], CHILD, actions[tree]] = new
        while node:
            parent, action = int(own[node, PARENT]), int(own[node, ACTION])
            q = own[node, REWARD] + own[node, DISCOUNT] * own[node, TOTAL] / own[node, COUNT]
            edges[tree, parent, Q, action] = q
            edges[tree, parent, VISITS, action] += 1
            bounds[tree, 0], bounds[tree, 1] = min(bounds[tree, 0], q), max(bounds[tree, 1], q)
            gain, node = own[node, REWARD] + own[node, DISCOUNT] * gain, parent
            own[node, TOTAL] += gain
            own[node, COUNT] += 1


@unchecked_jit
def descend_puct(
    edges: Doubles, nodes: Doubles, bounds: Doubles, c_puct: float, parents: Ints, actions: Ints
) -> None:
    """Set each tree's next node and action to expand (Schrittwieser et al. 2020, eq. 2 and 5)."""
    for tree in range(len(edges)):
        node, low, span = 0, bounds[tree, 0], max(bounds[tree, 1] - bounds[tree, 0], 1e-8)
        while True:
            own, count, top, choice = edges[tree, node], nodes[tree, node, COUNT], -math.inf, 0
            weight = math.sqrt(count) * (c_puct + math.log((count + _C_BASE + 1) / _C_BASE))
            for action in range(own.shape[1]):
                score = weight * own[PRIOR, action] / (1 + own[VISITS, action])
                score += (own[Q, action] - low) / span if own[VISITS, action] else 0
                if score > top and own[LOGIT, action] > -math.inf:
                    top, choice = score, action
            parents[tree], actions[tree], node = node, choice, int(own[CHILD, choice])
            if not node:
                break


@unchecked_jit
def improve(edges: Doubles, guess: float, sigma: Sigma, result: Doubles) -> None:
    """A node's logits plus sigma of its completed Q-values (Danihelka et al. 2022).

    Actions never tried take a mix of the guess and the others' values. All are scaled to 0..1.
    """
    visits, most, mass, weighted = 0.0, 0.0, 0.0, 0.0
    for action in range(len(result)):
        if edges[VISITS, action]:
            prior = max(edges[PRIOR, action], 1e-38)
            visits, most = visits + edges[VISITS, action], max(most, edges[VISITS, action])
            mass, weighted = mass + prior, weighted + prior * edges[Q, action]
    mixed = (guess + visits * weighted / mass) / (1 + visits) if visits else guess
    low = math.inf
    high = -math.inf
    for action in range(len(result)):
        result[action] = edges[Q, action] if edges[VISITS, action] else mixed
        low, high = min(low, result[action]), max(high, result[action])
    factor = (_C_VISIT + most) * sigma[0] / max(high - low, sigma[1])
    for action in range(len(result)):
        result[action] = edges[LOGIT, action] + factor * (result[action] - low)


@unchecked_jit
def best_with(edges: Doubles, improved: Doubles, noise: Doubles, visits: float) -> int:
    """Among a root's actions with so many visits, the highest by improved logit plus noise."""
    top, choice = -math.inf, -1
    for action, score in enumerate(improved):
        is_in = edges[VISITS, action] == visits and edges[LOGIT, action] > -math.inf
        if is_in and (choice < 0 or score + noise[action] > top):
            top, choice = score + noise[action], action
    return choice


@unchecked_jit
def descend_gumbel(
    edges: Doubles, nodes: Doubles, sigma: Sigma, noise: Doubles, due: Ints, scratch: Doubles,
    parents: Ints, actions: Ints,
) -> None:  # fmt: skip
    """`descend_puct` for Gumbel's search. Each root takes an action that has had `due` visits."""
    for tree in range(len(edges)):
        improve(edges[tree, 0], nodes[tree, 0, GUESS], sigma, scratch)
        node, choice = 0, best_with(edges[tree, 0], scratch, noise[tree], due[tree])
        while edges[tree, node, CHILD, choice]:
            node = int(edges[tree, node, CHILD, choice])
            improve(edges[tree, node], nodes[tree, node, GUESS], sigma, scratch)
            choice = _most_neglected(scratch, edges[tree, node, VISITS], nodes[tree, node, COUNT])
        parents[tree], actions[tree] = node, choice


@inline_jit
def _most_neglected(logits: Doubles, visits: Doubles, count: float) -> int:
    """The action whose share of the visits lags furthest behind its probability (eq. 14)."""
    top, total, choice = -math.inf, 0.0, 0
    for logit in logits:
        top = max(top, logit)
    for action, logit in enumerate(logits):
        logits[action] = math.exp(logit - top)
        total += logits[action]
    for action, weight in enumerate(logits):
        if (
            weight / total - visits[action] / count
            > logits[choice] / total - visits[choice] / count
        ):
            choice = action
    return choice
