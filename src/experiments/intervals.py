"""95% confidence intervals."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


def student_t(freedom: int) -> float:
    """How many standard errors reach from a mean to each end."""
    from scipy.special import stdtrit  # only now, so that a mistake in a command is named sooner

    return float(stdtrit(freedom, 0.975))


class Interval(NamedTuple):
    """That of a mean."""

    low: float
    high: float
    error: float  # the standard error


def of_mean(values: np.ndarray) -> Interval | None:
    """Student's interval, or None for fewer than two values."""
    if len(values) < 2:
        return None
    mean, error = float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values))
    reach = student_t(len(values) - 1) * error
    return Interval(mean - reach, mean + reach, error)


def wilson(share: float, count: int) -> tuple[float, float]:
    """The ends for the share of some trials that succeeded, sound even at 0 and 1 (Wilson 1927)."""
    extra = _Z**2 / count
    reach = math.sqrt(share * (1 - share) * extra + extra**2 / 4)
    low, high = ((share + extra / 2 + x) / (1 + extra) for x in (-reach, reach))
    return max(low, 0.0), min(high, 1.0)
