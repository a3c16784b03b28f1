"""Turn a table into a network's inputs, and the network's weights back into formulas."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from parallel_la.classifier.formulas import Floats, Formula, Term

Labels = NDArray[np.intp]

_RIDGES = np.logspace(-3, 1.5, 19)
_BEND_SCALE = 0.5  # a bend's spread beside a feature's, so that the network tries features first
_BEND_EVIDENCE = 5.0  # the log Bayes factor that bends need to enter the rule
_CAUTION = 20.0  # directions with less variance than this many ridges are not stretched


@dataclass(frozen=True)
class Inputs:
    """The map ``(terms - mean) / scale @ mixing`` from a table to the inputs of a network."""

    terms: list[Term]
    mean: Floats
    scale: Floats
    mixing: Floats

    def __call__(self, table: Floats) -> Floats:
        """Return the inputs for each row."""
        return (_values(self.terms, table) - self.mean) / self.scale @ self.mixing

    def formula(self, weights: Floats, constant: float) -> Formula:
        """Return ``weights @ inputs + constant`` in the table's units, to four digits a weight.

        The terms that move it most come first.
        """
        standard = self.mixing @ weights
        rounded = np.array([float(f"{weight:.4g}") for weight in standard / self.scale])
        order = np.argsort(-np.abs(standard), kind="stable")
        return Formula(
            round(float(constant - rounded @ self.mean), 3),
            {self.terms[i]: float(rounded[i]) for i in order if rounded[i]},
        )


def standardised(table: Floats, *, bends: bool = False) -> Inputs:
    """Return inputs of mean 0 and variance 1, and with `bends` their distances from the mean."""
    terms = [Term(column) for column in range(table.shape[1])]
    if bends:
        terms += [
            Term(column, round(float(values.mean()), 2 - math.floor(math.log10(np.ptp(values)))))
            for column, values in enumerate(table.T)
            if np.unique(values).size > 2
        ]
    values = _values(terms, table)
    peak = np.where(values.any(axis=0), np.abs(values).max(axis=0), 1)  # squares must not overflow
    scaler = StandardScaler().fit(values / peak)
    sizes = np.array([1.0 if term.bend is None else _BEND_SCALE for term in terms])
    sizes[np.ptp(values, axis=0) == 0] = 0
    return Inputs(terms, scaler.mean_ * peak, scaler.scale_ * peak, np.diag(sizes))


def decorrelated(table: Floats, labels: Labels, *, bends: bool) -> Inputs:
    """Return standardised inputs, decorrelated as far as the labels can be trusted.

    Automata climb a gradient, so they are slow along directions of little variance. Stretching
    those helps where the labels are good and fits noise where they are not. A Bayesian linear model
    of the labels settles how far to stretch, and whether `bends` are worth their terms.
    """
    inputs = standardised(table)
    evidence, stretch = _weigh(inputs(table), labels)
    if bends:
        bent = standardised(table, bends=True)
        bent_evidence, bent_stretch = _weigh(bent(table), labels)
        if bent_evidence > evidence + _BEND_EVIDENCE:
            inputs, stretch = bent, bent_stretch
    return replace(inputs, mixing=inputs.mixing @ stretch)


def _weigh(inputs: Floats, labels: Labels) -> tuple[float, Floats]:
    """Return the log evidence of the best ridge regression, and the matrix that decorrelates."""
    targets = np.eye(labels.max() + 1)[labels]
    targets -= targets.mean(axis=0)
    rows, classes = targets.shape
    left, singular, right = np.linalg.svd(inputs, full_matrices=False)
    variance = singular**2 / rows
    ratio = variance / _RIDGES[:, None]
    residual = (targets**2).sum() - ratio / (1 + ratio) @ ((left.T @ targets) ** 2).sum(axis=1)
    evidence = (1 - classes) / 2 * ((rows - 1) * np.log(residual) + np.log1p(ratio).sum(axis=1))
    floor = _CAUTION * _RIDGES[evidence.argmax()]
    # One score is quick to overfit, so with two classes no direction's variance may exceed 1.
    widest = max(variance[0], 1) if classes == 2 else 1
    return evidence.max(), right.T * np.sqrt((1 + floor / widest) / (variance + floor))


def _values(terms: list[Term], table: Floats) -> Floats:
    return np.column_stack([term(table) for term in terms])
