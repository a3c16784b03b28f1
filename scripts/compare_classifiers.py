"""Compare NetworkClassifier with scikit-learn's classifiers when training labels are wrong.

    python scripts/compare_classifiers.py                    # the tables that scikit-learn ships
    python scripts/compare_classifiers.py wine my_table.csv

A file is comma-separated, has no header and ends each row with its label. Lines that start with @
are skipped, so KEEL's .dat files work. Every model has its default settings and one thread.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from parallel_la import NetworkClassifier

BUNDLED = ("breast_cancer", "wine", "digits", "iris")
MOST_ROWS = 700  # for training


def models(seed: int) -> dict:
    """Return the models by name, ours first."""
    return {
        "ours": NetworkClassifier(random_state=seed),
        "MLP": make_pipeline(StandardScaler(), MLPClassifier(random_state=seed)),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
        "logistic, tuned": make_pipeline(StandardScaler(), LogisticRegressionCV()),
        "forest": RandomForestClassifier(random_state=seed),
        "ours, one step": NetworkClassifier(max_steps=1, random_state=seed),
    }


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's complete rows, with words as indicator columns, and labels from 0."""
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    frame = pd.read_csv(
        name, header=None, comment="@", skipinitialspace=True, na_values=["?", "<null>"]
    ).dropna()
    return pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), pd.factorize(frame.iloc[:, -1])[0]


def trial(X: np.ndarray, y: np.ndarray, noise: float, seed: int) -> tuple[list[float], float]:
    """Return each model's accuracy on clean held-out rows, and our CPU seconds to fit."""
    rows, rng = min(int(0.7 * len(y)), MOST_ROWS), np.random.default_rng(seed)
    X, held, y, truth = train_test_split(X, y, train_size=rows, stratify=y, random_state=seed)
    wrong = rng.permutation(rows)[: round(noise * rows)]
    y[wrong] = (y[wrong] + rng.integers(1, y.max() + 1, len(wrong))) % (y.max() + 1)
    scores, seconds = [], []
    for model in models(seed).values():
        began = time.process_time()
        model.fit(X, y)
        seconds.append(time.process_time() - began)
        scores.append(model.score(held, truth))
    return scores, seconds[0]


def main() -> None:
    """Print a Markdown table of mean accuracies in per cent, the best in bold."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", default=BUNDLED, help="names or files")
    parser.add_argument("--noise", nargs="+", type=float, default=[0, 0.2, 0.4])
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    for category in (ConvergenceWarning, FutureWarning):
        warnings.simplefilter("ignore", category)
    NetworkClassifier(max_steps=1).fit([[0], [1]], [0, 1])  # compile before timing

    columns = ["table (features, classes)", "wrong", *models(0), "ours − MLP", "our fit, s"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in arguments.tables:
        X, y = load(name)
        for noise in arguments.noise:
            with threadpool_limits(1):
                trials = [trial(X, y, noise, seed) for seed in range(arguments.splits)]
            scores = 100 * np.array([scores for scores, _ in trials])
            means, lead = scores.mean(axis=0).round(1), scores[:, 0] - scores[:, 1]
            cells = [
                f"{Path(name).stem} ({X.shape[1]}, {y.max() + 1})",
                f"{noise:.0%}",
                *(f"**{mean}**" if mean == means.max() else str(mean) for mean in means),
                f"{lead.mean():+.1f} ± {lead.std(ddof=1) / np.sqrt(len(lead)):.1f}",
                f"{np.median([seconds for _, seconds in trials]):.1f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
