import numpy as np
import torch

from agents.graphs import _join
from agents.packet import Packet
from agents.ragged import Column
from envs.trees import tree_map

TREE = {
    "scalar": np.array(0.5, np.float32),
    "strided": np.arange(12).reshape(3, 4).T,
    "group": Column(np.array([9, 0]), np.ones((9, 3), bool)),
    "room": Column(np.array([2, 3]), np.empty((5, 0), bool)),
    "absent": None,
}


def test_a_packet_opens_as_its_tree_with_groups_padded_by_zeros():
    exact, rounded = (Packet(TREE, rounded=x, pinned=False) for x in (False, True))
    np.testing.assert_equal(tree_map(torch.Tensor.numpy, exact.open(exact.data.clone())), TREE)
    opened = rounded.open(rounded.data.clone())
    assert opened["group"].values.sum(1).tolist() == [3] * 9 + [0]
    assert (opened["room"].values.shape, opened["room"].counts.tolist()) == ((8, 0), [2, 3])


def test_a_graphs_outputs_come_back_whole_from_their_joined_buffers():
    places, joined = _join(tree_map(torch.from_numpy, TREE))
    assert len(joined) == 3
    np.testing.assert_equal(tree_map(lambda place: place.within(joined).numpy(), places), TREE)
