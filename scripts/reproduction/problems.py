"""The small problems: five actions, the two-mode game, and one each for GLA and CALA."""

import numba
import numpy as np

import parallel_la as la

REWARDS = (0.9, 0.81, 0.7, 0.6, 0.5)
GAME = ((0.9, 0.4), (0.6, 0.8))  # the modes are the paper's; .4 and .6 are reconstructed

# Mean steps, by module size.
SIMULATED_REWARD_INACTION = {
    0.005: {1: 8297, 2: 4148, 4: 2072, 8: 1041, 16: 517, 64: 130},
    0.01: {1: 3835, 2: 1938, 4: 952, 8: 475, 16: 239, 64: 59.5},
    0.05: {1: 517, 2: 258, 4: 127, 8: 63.5, 16: 31},
}
SIMULATED_PURSUIT = {1: 2288, 2: 1143, 4: 570, 8: 284, 16: 141, 32: 69.5, 64: 33.4}
SIMULATED_GAME = {1: 3104, 2: 1553, 4: 777, 8: 390, 16: 195, 32: 98.8}
SIMULATED_CALA = {1: 8249, 4: 2064, 16: 519}
# The share of runs that are right after one step, and the expected payoff after 6400 plays.
SIMULATED_ONE_STEP = {256: 0.90, 1000: 0.996}
SIMULATED_GLA = {1: 0.908, 4: 0.907, 16: 0.905, 64: 0.895}


def repeat(automaton, payoff, members, runs, **settings):
    """Yield the results of seeded runs, in this process."""
    for seed in range(runs):
        yield la.learn(
            automaton, payoff, members=members, seed=seed, workers=1, progress=False, **settings
        )


def _outcomes(results, best):
    """Return each run's steps, and whether it ended on `best`."""
    steps, right = zip(*((r.steps, r.action == best) for r in results), strict=True)
    return np.array(steps), np.array(right)


def _until(reached, members):
    """Settings that look at the state every 16 plays, and stop once it has `reached` a goal."""

    def look(result):
        if reached(result.state):
            raise StopIteration

    return {"threshold": None, "callback": look, "callback_every": max(16 // members, 1)}


def reward_inaction(members, runs, rate=0.005):
    """1998, section II-B."""
    automaton = la.RewardInaction(5, rate)
    return _outcomes(repeat(automaton, la.RewardProbabilities(REWARDS), members, runs), 0)


def pursuit(members, runs, rate=0.002):
    """2002, section VI, on the same five actions."""
    automaton = la.Pursuit(5, rate)
    return _outcomes(repeat(automaton, la.RewardProbabilities(REWARDS), members, runs), 0)


def trajectories(members, runs, rate=0.001, time=60):
    """Return times τ, and every run's action probabilities at them on the five actions."""
    settings = {"max_steps": round(time / (members * rate)), "threshold": None}
    payoff = la.RewardProbabilities(REWARDS)
    results = list(repeat(la.RewardInaction(5, rate), payoff, members, runs, **settings))
    times = results[0].history.steps * members * rate
    return times, np.array([result.history.probabilities for result in results])


def game(members, runs):
    """1998, section IV-A."""
    team = la.Team([la.RewardInaction(2, 0.00625)] * 2)
    return _outcomes(repeat(team, la.PayoffTable(GAME), members, runs, threshold=0.95), (0, 0))


# 1998, section IV-B: the game, from a start that favours the lower mode.

BIASED = (0.1, 0.9)


def trapped(members, runs):
    """Yield runs of L_R-I from the biased start."""
    team = la.Team([la.RewardInaction(2, 0.00625, initial=BIASED)] * 2)
    return repeat(team, la.PayoffTable(GAME), members, runs)


def annealed(members, runs, *, noise, plays, bound=3.0, logistic=True):
    """Yield runs of PLA from the biased start, with σ falling from `noise[0]` to `noise[1]`."""
    first, last = noise
    player = la.PLA(
        2,
        0.1,
        noise=first,
        noise_decay=(last / first) ** (1 / plays),
        min_noise=last,
        bound=bound,
        initial=BIASED,
        logistic=logistic,
    )
    settings = {"max_steps": plays // members, "threshold": None}
    return repeat(la.Team([player] * 2), la.PayoffTable(GAME), members, runs, **settings)


def escaped(results):
    """Return whether each run ended on the global mode."""
    return _outcomes(results, (0, 0))[1]


# GLA: tell the sides of a line in the square ±1.

_GLA = la.GLA(2, 3, rate=0.05, bound=10, pull=1)
_AXIS = np.linspace(-1, 1, 81)[1::2]
_SQUARE = np.array([(x1, x2, 1) for x1 in _AXIS for x2 in _AXIS])
_SIDES = (_SQUARE @ (2, -1, 0.5) <= 0).astype(int)


@numba.njit
def _point(step, rng):
    return np.array([rng.uniform(-1, 1), rng.uniform(-1, 1), 1.0])


@numba.njit
def _side(action, x, rng):
    return (action == 0) == (2 * x[0] - x[1] + 0.5 > 0)


def _expected_payoff(state):
    return _GLA.probabilities(state, _SQUARE)[np.arange(len(_SIDES)), _SIDES].mean()


def gla_payoffs(members, runs):
    """Return each run's expected payoff after 6400 plays."""
    settings = {"context": _point, "max_steps": 6400 // members, "threshold": None}
    results = repeat(_GLA, _side, members, runs, **settings)
    return np.array([_expected_payoff(result.state) for result in results])


def gla(members, runs):
    """Return each run's steps to an expected payoff of .88, and whether it got there."""

    def reached(state):
        return _expected_payoff(state) >= 0.88

    results = list(repeat(_GLA, _side, members, runs, context=_point, **_until(reached, members)))
    return np.array([r.steps for r in results]), np.array([reached(r.state) for r in results])


# CALA: climb a noisy parabola.


@numba.njit
def _parabola(x, rng):
    return -((x - 3) ** 2) + rng.uniform(-0.5, 0.5)


def cala(members, runs):
    """Return each run's steps to a mean within .1 of the maximum, and whether it got there."""

    def reached(state):
        return abs(state[0] - 3) <= 0.1

    automaton = la.CALA(0, 1, rate=2e-4, min_sd=0.05, pull=5)
    results = list(repeat(automaton, _parabola, members, runs, **_until(reached, members)))
    return np.array([r.steps for r in results]), np.array([reached(r.state) for r in results])
