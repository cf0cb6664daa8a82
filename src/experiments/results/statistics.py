"""What a few seeds allow one to say (Agarwal et al. 2021)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[np.float64]
ENOUGH_SEEDS = 5  # with fewer, a bootstrap interval is far too narrow
_LEVEL = 0.05


def interquartile_mean(scores: Scores, axis: int = 0) -> Scores:
    """The mean without the lowest and the highest quarter."""
    mean: Scores = stats.trim_mean(scores, 0.25, axis=axis)
    return mean


def bootstrap_interval(scores: Scores) -> tuple[float, float] | None:
    """The 95% percentile interval of the interquartile mean, if there are seeds enough."""
    if len(scores) < ENOUGH_SEEDS:
        return None
    result = stats.bootstrap(
        (scores,), interquartile_mean, n_resamples=5000, method="percentile", rng=0
    )
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


class Duel(NamedTuple):
    """How a run of one setting fares against a run of another."""

    probability: float  # that it is higher, with ties counting half
    verdict: str  # clear, unclear or too few seeds


def duel(own: Scores, other: Scores) -> Duel:
    """Clear by Mann and Whitney's test. Seeds are too few if no outcome at all could pass it."""
    result = stats.mannwhitneyu(own, other)
    least_likely = 2 / math.comb(len(own) + len(other), len(own))
    verdict = "clear" if result.pvalue < _LEVEL else "unclear"
    probability = float(result.statistic) / (len(own) * len(other))
    is_hopeless = least_likely >= _LEVEL or min(len(own), len(other)) < 2
    return Duel(probability, "too few seeds" if is_hopeless else verdict)
