"""A scikit-learn classifier that is a network of learning automata."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "NetworkClassifier needs scikit-learn: pip install scikit-learn", name="sklearn"
    )

from parallel_la.classifier.estimator import NetworkClassifier

__all__ = ["NetworkClassifier"]
