"""Search on a known model: a fixed random graph."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.search.config import SearchConfig
from agents.search.searches import Outcome, Root, gumbel_search, search
from envs.streams import keys_for
from support.graph_model import GraphModel


class Node:
    def __init__(self, model, state, reward=0.0, discount=1.0):
        self.state, self.reward, self.discount, self.children = state, reward, discount, {}
        self.total, self.count = float(model.value[state]), 1

    @property
    def q(self):
        return self.reward + self.discount * self.total / self.count


def simulate(model, node, allowed, bounds):
    """One simulation of PUCT, as the paper words it. Returns the discounted return."""
    weights = np.exp(model.logits[node.state].astype(float)) * allowed
    urge = math.sqrt(node.count) * (1.25 + math.log((node.count + 19_653) / 19_652))

    def score(action):
        child, prior = node.children.get(action), weights[action] / weights.sum()
        if not child:
            return urge * prior
        return urge * prior / (1 + child.count) + (child.q - min(bounds)) / max(
            np.ptp(bounds), 1e-8
        )

    action = max(np.flatnonzero(allowed), key=score)
    if child := node.children.get(action):
        later = simulate(model, child, np.ones_like(allowed), bounds)
    else:
        state, reward, discount, *_ = model.step(node.state, action)
        child = node.children[action] = Node(model, state, float(reward), float(discount))
        later = child.total
    bounds.append(child.q)
    gain = child.reward + child.discount * later
    node.total, node.count = node.total + gain, node.count + 1
    return gain


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 60))
def test_puct_visits_what_a_recursive_search_does(seed, actions, simulations):
    model = GraphModel(seed, actions)
    root = model.root(5)
    found = search(SearchConfig(kind="puct", simulations=simulations), root, model.step)
    for tree, state in enumerate(root.state):
        node = Node(model, state)
        bounds = [node.total]
        for _ in range(simulations):
            simulate(model, node, root.allowed[tree], bounds)
        visits = [node.children[a].count if a in node.children else 0 for a in range(actions)]
        assert found.visits[tree].tolist() == visits
        assert found.value[tree] == pytest.approx(node.total / node.count, abs=1e-5)


def bandit(rewards):
    def step(state, action):
        zeros = np.zeros(len(state), np.float32)
        return Outcome(
            state,
            np.float32(rewards)[action],
            zeros,
            np.zeros((len(state), len(rewards)), np.float32),
            zeros,
        )

    return Root(np.zeros(1), np.zeros((1, len(rewards)), np.float32), np.zeros(1, np.float32)), step


def test_gumbel_halves_the_actions_and_improves_the_policy_by_sigma():
    found = gumbel_search(SearchConfig(simulations=16), *bandit([0, 3, 1, 2]), np.zeros((1, 4)))
    assert (found.visits.tolist(), found.action.tolist()) == ([[2, 6, 2, 6]], [1])
    wanted = np.exp((50 + 6) * 0.1 * np.array([0, 3, 1, 2]) / 3)
    np.testing.assert_allclose(found.policy[0], wanted / wanted.sum(), rtol=1e-5)


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
def test_exploring_follows_each_key_and_never_breaks_a_mask(kind):
    model, config, keys = (
        GraphModel(0, 5),
        SearchConfig(kind=kind, simulations=9),
        keys_for(0, "", 40),
    )
    root = model.root(40)
    found = search(config, root, model.step, keys)
    assert root.allowed[np.arange(40), found.action].all()
    assert not found.visits[~root.allowed].any() and not found.policy[~root.allowed].any()
    np.testing.assert_allclose(found.policy.sum(1), 1, rtol=1e-5)
    assert (found.action != search(config, root, model.step).action).any()
    last = search(config, Root(*[x[30:] for x in root]), model.step, keys[30:])
    np.testing.assert_array_equal(last.policy, found.policy[30:])


def test_no_simulations_leave_the_policy_head():
    root = GraphModel(1, 4).root(20)
    found = search(SearchConfig(simulations=0), root, None)
    np.testing.assert_array_equal(found.action, np.where(root.allowed, root.logits, -9).argmax(1))


def test_a_negative_discount_hands_the_move_to_the_other_player():
    """Action 0 lets the other player choose between +1 and -1 for itself, and action 1 draws."""

    def step(state, action):
        zeros, goes_on = np.zeros(len(state), np.float32), (state == 0) & (action == 0)
        reward = np.float32((state == 1) * (1 - 2 * action))
        return Outcome(
            np.where(goes_on, 1, 2),
            reward,
            -np.float32(goes_on),
            np.zeros((1, 2), np.float32),
            zeros,
        )

    root = Root(np.zeros(1, int), np.zeros((1, 2), np.float32), np.zeros(1, np.float32))
    for kind in ("gumbel", "puct"):
        assert search(SearchConfig(kind=kind, simulations=30), root, step).action == 1


def one_good_action(logits, gap=10.0):
    """Action 0 is worth 0, and the others `gap` less."""
    root = Root(np.zeros((1, 1)), np.array([logits], np.float32), np.zeros(1, np.float32))

    def step(state, action):
        nothing = np.zeros(1, np.float32)
        return Outcome(state, np.float32(-gap) * (action > 0), nothing, 0 * root.logits, nothing)

    return root, step


def test_gumbels_value_is_that_of_its_policy_and_not_of_its_visits():
    found = search(SearchConfig(value_scale=1.0), *one_good_action([0, 0, 0, 0]))
    assert found.visits[0, 1:].sum() > 8
    assert found.value[0] == pytest.approx(0, abs=1e-6)


def test_a_gap_far_below_the_least_leaves_the_prior():
    case = one_good_action([0, 0], gap=1e-5)
    assert search(SearchConfig(least_gap=1e-8), *case).policy[0, 0] > 0.99
    assert search(SearchConfig(least_gap=1.0), *case).policy[0, 0] == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("kind", ["gumbel", "puct"])
def test_a_logit_of_minus_infinity_rules_an_action_out_at_the_root(kind):
    root, step = one_good_action([0, 0, 0])
    root = root._replace(logits=np.array([[0, 0, -np.inf]], np.float32))
    assert search(SearchConfig(kind=kind), root, step).visits[0, 2] == 0
