"""Statistical comparisons of seeded runs. A right rule fails one about once in 10,000 seeds."""

import numpy as np
from scipy.stats import binom

ERRORS = 4  # standard errors


def assert_mean(sample, expected, rounding=0.0):
    """The sample's mean is `expected`, within its own spread and the figure's `rounding`."""
    tolerance = ERRORS * np.std(sample, ddof=1) / np.sqrt(len(sample)) + rounding
    assert abs(np.mean(sample) - expected) <= tolerance, (np.mean(sample), expected, tolerance)


def assert_share(outcomes, low, high=None):
    """The outcomes could be those of a probability from `low` to `high`."""
    runs, tail = len(outcomes), 5e-5
    fewest, most = binom.ppf(tail, runs, low), binom.isf(tail, runs, high or low)
    assert fewest <= np.sum(outcomes) <= most, (np.sum(outcomes), fewest, most)
