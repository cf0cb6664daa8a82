"""Prints the seconds that mctx takes to search some trees with our default model."""

import statistics
import sys
import timeit
from typing import Any

import jax
import jax.numpy as jnp
import mctx
import numpy as np

LATENT, WIDTH, ACTIONS, BINS = 64, 128, 4, 51
SHAPES = {"dynamics": (LATENT + ACTIONS, WIDTH), "prediction": (LATENT, WIDTH)}
SHAPES |= {
    k: (WIDTH, x)
    for k, x in {"change": LATENT, "reward": BINS, "value": BINS, "policy": ACTIONS}.items()
}


def step(weights: Any, _key: Any, action: Any, latent: Any) -> Any:
    """The layers of `agents.muzero.model`."""

    def layer(name: str, x: Any) -> Any:
        return x @ weights[name][:-1] + weights[name][-1]

    def number(logits: Any) -> Any:
        y = jax.nn.softmax(logits) @ jnp.linspace(-21.9, 21.9, BINS)
        return jnp.sign(y) * (((jnp.sqrt(1 + 0.004 * (abs(y) + 1.001)) - 1) / 0.002) ** 2 - 1)

    hidden = jax.nn.relu(
        layer("dynamics", jnp.concatenate([latent, jax.nn.one_hot(action, ACTIONS)], 1))
    )
    latent += layer("change", hidden)
    latent -= latent.min(1, keepdims=True)
    latent /= latent.max(1, keepdims=True) + 1e-5
    reward, seen = number(layer("reward", hidden)), jax.nn.relu(layer("prediction", latent))
    return mctx.RecurrentFnOutput(
        reward=reward,
        discount=jnp.full_like(reward, 0.99),
        prior_logits=layer("policy", seen),
        value=number(layer("value", seen)),
    ), latent


@jax.jit
def search(weights: Any, key: Any, root: Any) -> Any:
    """The action and the target of each tree."""
    found = mctx.gumbel_muzero_policy(weights, key, root, step, 32)
    return found.action, found.action_weights


if __name__ == "__main__":
    rng, trees = np.random.default_rng(0), int(sys.argv[1])
    weights = {k: jnp.array(rng.normal(0, 0.1, (a + 1, b))) for k, (a, b) in SHAPES.items()}
    latent, logits, value = (
        jnp.array(rng.random((trees, *x))) for x in ((LATENT,), (ACTIONS,), ())
    )
    arguments = (
        weights,
        jax.random.key(0),
        mctx.RootFnOutput(prior_logits=logits, value=value, embedding=latent),
    )
    times = timeit.repeat(lambda: jax.block_until_ready(search(*arguments)), number=10, repeat=7)
    print(statistics.median(times) / 10)
