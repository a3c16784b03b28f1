"""Limits that are known in advance: no call and no answer breaks one."""

import itertools
import pickle

import numpy as np
import pytest

import parallel_la as la
from parallel_la.optimize.known.nearest import LinearLimits, nearest
from parallel_la.optimize.known.region import LegalRegion
from parallel_la.optimize.search.axes import Axes
from parallel_la.optimize.space import Space

SPACE = {
    "staff": la.Integer(1, [8, 8, 12]),
    "lambda": la.Real(0.1, 10, log=True),
    "lead time": la.Real(0, 5),
    "vans": la.Choice([1, 2, 4]),
    "mode": la.Choice(["a", "b"]),
    "order": la.Permutation(["x", "y", "z"]),
}


def tune(f, space, budget=200, **settings):
    return la.minimize(f, space, budget=budget, **{"seed": 1, "workers": 1} | settings)


def greedy(p, rng):
    """It wants more of everything."""
    return (np.array([20, 30, 40]) / p["staff"]).sum() - p["lambda"] - p["lead time"] - p["vans"]


@pytest.mark.parametrize(
    "limit, holds",
    [
        ("sum(staff) <= 20", lambda p: p["staff"].sum() <= 20),
        ("3*staff[0] + 5*staff[1] + 7*staff[-1] == 71", lambda p: p["staff"] @ [3, 5, 7] == 71),
        ("staff[2] <= staff[1] <= staff[0] - 1", lambda p: (np.diff(p["staff"]) <= [-1, 0]).all()),
        ("lambda/3 + 0.7*lead time ≤ 1", lambda p: p["lambda"] / 3 + 0.7 * p["lead time"] <= 1),
        (
            "2*(lambda - 1) == lead time",
            lambda p: abs(2 * p["lambda"] - 2 - p["lead time"]) < 1e-12,
        ),
        ("9 >= sum(staff[:2]) + 2 * vans", lambda p: p["staff"][:2].sum() + 2 * p["vans"] <= 9),
        (None, lambda p: p["lambda"] * p["lead time"] <= 2 and p["order"][0] != "x"),
        (None, lambda p: p["vans"] < 4 or (p["mode"] == "b" and p["staff"][0] == 1)),
    ],
)
def test_no_call_and_no_answer_breaks_a_limit(limit, holds):
    def f(p, rng):
        assert holds(p), p
        return greedy(p, rng) + rng.normal()

    result = tune(f, SPACE, 120, subject_to=[limit or holds])
    assert result.success and holds(result.x) and result.nfev == 120
    path = result.history.x
    assert all(holds(dict(zip(path, x, strict=True))) for x in zip(*path.values(), strict=True))


@pytest.mark.parametrize("limit", ["sum(x) <= 2", lambda p: p["x"].sum() <= 2])
def test_the_search_slides_along_a_limit_to_its_best_point(limit):
    weights = np.array([1, 4, 9, 16])
    result = tune(
        lambda p, rng: (weights / p["x"]).sum(),
        {"x": la.Real(0.01, 5, size=4)},
        400,
        subject_to=limit,
    )
    assert result.fun == pytest.approx(50, rel=0.005)


def test_shares_sum_to_one_and_may_be_zero():
    best = np.array([0.7, 0.5, 0.1, -0.5])
    result = tune(lambda p, rng: ((p["w"] - best) ** 2).sum(), {"w": la.Simplex(4)}, 300)
    shares = result.trials.signals
    assert shares.min() >= 0 and abs(shares.sum(1) - 1).max() < 1e-13
    assert result.x["w"] == pytest.approx([0.6, 0.4, 0, 0], abs=0.01)


def test_each_entry_has_its_own_bounds():
    space = {"n": la.Integer([0, 10], [3, 20]), "x": la.Real(-1, np.array([0, 7]), step=0.5)}
    result = tune(lambda p, rng: -p["n"].sum() - p["x"].sum(), space)
    assert result.x["n"].tolist() == [3, 20] and result.x["x"].tolist() == [0, 7]
    assert result.trials["params_n[1]"].min() >= 10
    with pytest.raises(ValueError, match="where 2 are needed"):
        la.Real([0, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="low 5 is above the high 3"):
        la.Integer(5, [8, 3])


@pytest.mark.parametrize(
    "limits, message",
    [
        (["sum(staff) <= 20", "sum(staff) <= 2"], "meet 'sum.staff. <= 2';"),
        (["2*staff[0] + 4*staff[1] == 11"], "no point"),
        (["lambda >= lead time + 1", "lambda <= 0.5"], "together"),
        ([lambda p: False], "allows none"),
        (["staf[0] <= 3"], "did you mean 'staff'"),
        (["staff <= 3"], "whole array"),
        (["staff[3] <= 3"], "not from 0 to 2"),
        (["staff[0] < 3"], "use <=, >= or =="),
        (["staff[0] = 3"], "write =="),
        (["lambda * lead time <= 3"], "not linear"),
        (["mode <= 3"], "other things than numbers"),
        (["order[0] <= 3"], "is an order"),
        (["print(1) <= 3"], "text compares"),
        ([lambda p: 3 - p["lambda"]], "True or False"),
        ([lambda p: p["nothing"]], "must answer for every point"),
        ({"late": (None, 1)}, "constraints="),
    ],
)
def test_bad_limits_are_refused_before_any_call(monkeypatch, limits, message):
    monkeypatch.setattr("parallel_la.optimize.known.region._MOST_TRIES", 200)
    with pytest.raises((ValueError, TypeError), match=message):
        tune(lambda p, rng: pytest.fail("called"), SPACE, subject_to=limits)


def test_x0_must_be_allowed_and_may_lie_on_the_edge():
    space, limit = {"a": la.Real(0, 1), "b": la.Real(0, 1)}, ["a + b <= 0.3"]
    with pytest.raises(ValueError, match=r"x0 breaks 'a \+ b <= 0.3'"):
        la.Optimizer(space, budget=100, subject_to=limit, x0={"a": 0.2, "b": 0.2})
    result = tune(lambda p, rng: -p["a"], space, subject_to=limit, x0={"a": 0.1, "b": 0.2})
    assert result.improvement == pytest.approx(0.2, abs=1e-3)


def test_the_nearest_point_is_found_whenever_there_is_one():
    rng, axes = np.random.default_rng(0), Axes([0] * 3, [5] * 3, [0] * 3, [1] * 3, [0] * 3)
    grid = np.array(list(itertools.product(range(6), repeat=3)), float)
    outcomes = set()
    for _ in range(100):
        rows = LinearLimits(
            rng.integers(-4, 5, (2, 3)) * 1.0, rng.integers(-9, 9, 2) * 1.0, rng.random(2) < 0.5
        )
        several = rows._replace(bounds=rows.bounds + np.arange(3)[:, None])
        found = nearest(several, axes, rng.uniform(0, 5, (3, 3)), np.ones((3, 3)), 1000)
        for i, point in enumerate(found):
            allowed = grid[~several.only(i).broken(grid).any(1)].tolist()
            assert not allowed if np.isnan(point).all() else point.tolist() in allowed
            outcomes.add(bool(allowed))
    assert outcomes == {False, True}


@pytest.mark.parametrize(("size", "links", "total"), [(8, 7, 2), (200, 30, 40)])
def test_a_long_chain_of_limits_is_met_from_anywhere(size, links, total):
    limits = [f"sum(x) <= {total}", *(f"x[{i}] + 0.01 <= x[{i + 1}]" for i in range(links))]
    region = LegalRegion(Space({"x": la.Real(0, 1, size=size)}), limits)
    with np.errstate(all="ignore"):
        found = region.repaired(np.random.default_rng(0).random((200, size)))
    assert (found.sum(1) <= total).all() and (np.diff(found[:, : links + 1]) >= 0.01).all()


def test_a_function_gives_the_tangent_of_its_edge():
    region = LegalRegion(Space({"x": la.Real(0, 5, size=2)}), lambda p: p["x"] @ p["x"] <= 25)
    (row,), (most,) = region.planes(np.array([2.9, 3.8]), np.ones(2))
    assert row / most == pytest.approx(np.array([3, 4]) / 25, rel=0.02)


def test_a_checkpoint_knows_its_limits(tmp_path):
    def run(*limits):
        return tune(greedy, SPACE, 64, subject_to=limits, checkpoint=tmp_path / "run.zip")

    result = run("sum(staff) <= 20", lambda p: p["lambda"] <= 3)
    assert run("sum(staff)<=20", lambda q: not q["lambda"] > 3) == result
    assert la.OptimizeResult.load(tmp_path / "run.zip") == result
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(la.CheckpointError, match="subject_to was"):
        run("sum(staff) <= 19", lambda p: p["lambda"] <= 3)
    with pytest.raises(la.CheckpointError, match="allow other points"):
        run("sum(staff) <= 20", lambda p: p["lambda"] <= 2)
    with pytest.raises(la.CheckpointError, match="its answer breaks"):
        run("sum(staff) <= 20", lambda p: p["lambda"] <= 3 and p["lambda"] != result.x["lambda"])
