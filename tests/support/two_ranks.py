"""For torchrun: each rank's gradient on its own envs, as a file named after the rank."""

import sys

import torch

from experiments.ranks import joined
from support.builders import GRID, make_ppo, scrambled
from support.worlds import RandomWorld


def gradient(envs, **others):
    learner = make_ppo(
        RandomWorld(envs),
        net={"relpos_encoding": GRID},
        ppo={"scale_returns": True},
        optim={"bs": 48},
        **others,
    )
    scrambled(learner.network)
    rollout = learner.collector.collect()
    total = learner.gradient(rollout, learner.estimate(rollout), rollout.lessons, 0.1, 0)
    return total, len(rollout.store.tree.frames.tokens.kinds)


if __name__ == "__main__":
    ranks = joined()
    found = gradient(6, first_env=6 * ranks.rank, all_reduce=ranks.all_reduce)
    torch.save(found, f"{sys.argv[1]}/{ranks.rank}")
