import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents.compute import Compute
from agents.frames import frames_of
from agents.ragged import Column, rounded_rows, split_evenly
from agents.store import Store
from envs.trees import is_group, leaves
from support.worlds import RICH, batch_of, random_frame


@pytest.mark.parametrize("rounded", [False, True])
@given(seed=st.integers(0, 999), chosen=st.lists(st.integers(0, 8), min_size=1))
def test_taking_frames_equals_building_them_afresh(rounded, device, seed, chosen):
    rng, compute = np.random.default_rng(seed), Compute(device=device, graphs=rounded)
    frames = [random_frame(rng) for _ in range(9)]

    def tree(indices):
        return frames_of(batch_of([frames[i] for i in indices]), RICH, ["read"]), np.array(indices)

    store = Store(
        [compute.upload(tree(part)) for part in ([0, 1, 2], [3], [4, 5, 6, 7, 8])], compute
    )
    nodes = [leaves(x, groups=True) for x in (store.take(np.array(chosen)), tree(chosen))]
    for found, expected in zip(*nodes, strict=True):
        if is_group(found):
            assert len(found[1]) == (
                rounded_rows(len(expected[1]), expected) if rounded else len(expected[1])
            )
        for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
            assert torch.equal(ours[: len(theirs)].cpu(), torch.from_numpy(theirs))


def test_rounding_leaves_few_sizes_and_wastes_little():
    sizes = {rows: rounded_rows(rows, Column(None, np.zeros(1))) for rows in range(1025, 2049)}
    assert sorted(set(sizes.values())) == [1280, 1536, 1792, 2048]
    assert all(rows <= size < 1.25 * rows for rows, size in sizes.items())
    assert rounded_rows(1025, Column(None, np.zeros((1, 0)))) == 2048


def test_splits_balance_the_load_and_lose_no_frame():
    assert split_evenly(np.array([1, 1, 1, 1, 4]), 2) == [slice(0, 4), slice(4, 5)]
    assert split_evenly(np.array([1, 100, 1]), 8) == [slice(0, 1), slice(1, 2), slice(2, 3)]
    assert split_evenly(np.array([5]), 2) == [slice(0, 1)]
