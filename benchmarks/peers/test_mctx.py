"""Gumbel search against mctx's, on a fixed model."""

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from agents.search.config import SearchConfig
from agents.search.searches import gumbel_search
from support.graph_model import GraphModel


@pytest.mark.parametrize(
    ("actions", "simulations", "considered"),
    [(2, 8, 16), (5, 33, 4), (7, 3, 16), (20, 50, 16), (4, 9, 1)],
)
def test_choices_and_targets_are_those_of_mctx(actions, simulations, considered):
    model = GraphModel(simulations, actions)
    root, tables = model.root(40), GraphModel(simulations, actions)
    vars(tables).update({k: jnp.array(x) for k, x in vars(model).items() if k != "rng"})

    def step(_weights, _key, action, state):
        after, reward, discount, logits, value = tables.step(state, action)
        return mctx.RecurrentFnOutput(
            reward=reward, discount=discount, prior_logits=logits, value=value
        ), after

    start = mctx.RootFnOutput(
        prior_logits=jnp.array(root.logits),
        value=jnp.array(root.value),
        embedding=jnp.array(root.state),
    )
    theirs = mctx.gumbel_muzero_policy(
        (),
        jax.random.key(0),
        start,
        step,
        simulations,
        jnp.array(~root.allowed),
        max_num_considered_actions=considered,
    )
    noise = np.array(theirs.search_tree.extra_data.root_gumbel, float)
    ours = gumbel_search(
        SearchConfig(least_gap=1e-8, simulations=simulations, considered=considered),
        root,
        model.step,
        noise,
    )
    np.testing.assert_array_equal(ours.visits, theirs.search_tree.summary().visit_counts)
    np.testing.assert_array_equal(ours.action, theirs.action)
    np.testing.assert_allclose(ours.policy, theirs.action_weights, atol=1e-4)
