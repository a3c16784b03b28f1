"""Table I of 2002, and the simulated figures for the same network."""

import numpy as np
import pytest

from scripts.reproduction import iris
from tests.papers.harness import assert_mean, assert_share


def reached_by(results, step):
    """Whether each run's error has been down to .1 by that step."""
    curves = (iris.curve(result, 40) for result in results)
    return [errors[steps <= step].min() <= 0.1 for steps, errors in curves]


@pytest.mark.parametrize("noise", iris.TABLE_I)
def test_table_one(noise):
    steps, published = iris.TABLE_I[noise]
    results = iris.train(1, 10, noise, steps)
    errors = [iris.sampled_error(result.state) for result in results]
    assert np.mean(errors) <= published
    assert np.mean([iris.best_error(result) for result in results]) <= published
    assert_mean(errors, iris.SIMULATED_ERROR[noise])
    assert_share(reached_by(results, iris.SIMULATED_MEDIAN[1][noise]), 0.5)


@pytest.mark.parametrize("noise", iris.TABLE_I)
def test_raw_features(noise):
    """To save time, four members with a pattern each stand in for one."""
    results = iris.train(4, 10, noise, iris.TABLE_I[noise][0] // 4, iris.RAW, shared=False)
    errors = [iris.sampled_error(result.state, iris.RAW) for result in results]
    assert_mean(errors, iris.SIMULATED_RAW_ERROR[noise])


@pytest.mark.parametrize(("noise", "median"), iris.SIMULATED_MEDIAN[16].items())
def test_median_steps_of_sixteen_members(noise, median):
    assert_share(reached_by(iris.train(16, 24, noise, median), median), 0.5)


def test_backpropagation_is_a_working_baseline():
    assert iris.backpropagation((9, 3), 2, 0.0, 0.1, iris.STANDARDISED).max() <= 0.03
