import numpy as np
import pytest

import parallel_la as la


def test_a_table_pays_each_entry_and_each_player_its_own():
    table = np.random.default_rng(0).random((2, 3, 2))
    team = la.Team([la.RewardInaction(2), la.RewardInaction(3)])
    for environment, plain in [
        (la.PayoffTable(table[..., 0]), lambda a, rng: rng.random() < table[a][0]),
        (la.PayoffTable(table, individual=True), lambda a, rng: rng.random(2) < table[a]),
    ]:
        ours, theirs = (
            la.learn(team, payoff, members=20, workers=1, seed=1, max_steps=50)
            for payoff in (environment, plain)
        )
        assert np.array_equal(ours.state, theirs.state)


def test_patterns_are_drawn_evenly_and_noise_picks_another_label():
    patterns = la.LabelledPatterns([[0], [1], [2]], [0, 1, 2], noise=0.3, shared=False)
    with la.Module(la.RewardInaction(3, 1e-5), patterns, members=9000, workers=1, seed=1) as module:
        seen = np.array([module.arguments(i)[1] for i in range(len(module.ask()))], int)
    counts = np.bincount(3 * seen[:, 0] + seen[:, 1]).reshape(3, 3)
    expected = 3000 * (0.15 + 0.55 * np.eye(3))
    assert (abs(counts - expected) < 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: la.RewardProbabilities([0.5, 1.5]), "from 0 to 1"),
        (lambda: la.RewardProbabilities([[0.5]]), "1 dimension"),
        (lambda: la.PayoffTable([[0.5], [0.5, 0.5]]), "array of numbers"),
        (lambda: la.PayoffTable(np.zeros((2, 2, 3)), individual=True), "entry for each player"),
        (lambda: la.LabelledPatterns([[1], [2]], [0]), "2 patterns and 1 labels"),
        (lambda: la.LabelledPatterns([[1], [2]], [-1, 1]), "counting from 0"),
        (lambda: la.LabelledPatterns([[np.nan]], [0]), "finite"),
        (lambda: la.learn(la.RewardInaction(2), la.LabelledPatterns([[1]], [2])), "0 to 2"),
        (lambda: la.learn(la.GLA(2, 2), la.LabelledPatterns([[1]], [0])), "reads 2 features"),
    ],
)
def test_bad_data_names_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
