import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from agents.nets.normaliser import Normaliser


@given(seed=st.integers(0, 99), cut=st.integers(0, 60), centre=st.sampled_from([0, 100, 1e5]))
@example(seed=0, cut=5, centre=1e5)  # two close values far from 0, which are no constant
def test_batches_merge_into_the_statistics_of_all(seed, cut, centre):
    values = torch.randn(60, 2, generator=torch.Generator().manual_seed(seed)) * 3 + centre
    kinds, normaliser = torch.arange(60) % 3, Normaliser(3, 2)
    for rows in (slice(0, cut), slice(cut, 60)):
        normaliser.absorb(normaliser.measure(values[rows], kinds[rows]))
    by_kind = values.double().view(20, 3, 2)
    torch.testing.assert_close(normaliser.mean, by_kind.mean(0).float())
    torch.testing.assert_close(normaliser.scale, 1 / by_kind.std(0).float(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("constant", [0.0, 0.1, 0.7, -1234.567])
@pytest.mark.parametrize("rows", [3, 1000, 100_000])
def test_a_constant_is_centred_and_not_blown_up(constant, rows):
    normaliser = Normaliser(1, 1)
    for _ in range(2):
        normaliser.absorb(normaliser.measure(torch.full((rows, 1), constant)))
        assert (normaliser.mean.item(), normaliser.scale.item()) == (pytest.approx(constant), 1)


def test_rows_that_are_not_counted_and_kinds_seen_once_change_nothing():
    normaliser, values = Normaliser(2, 1), torch.tensor([[1.0], [3], [99], [7]])
    counted = torch.tensor([True, True, False, True])
    normaliser.absorb(normaliser.measure(values, torch.tensor([0, 0, 0, 1]), counted))
    assert normaliser.mean.ravel().tolist() == [2, 0]
    assert normaliser.scale.ravel().tolist() == pytest.approx([2**-0.5, 1])
