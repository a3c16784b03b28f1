"""Modules of learning automata, in parallel on processes and MPI ranks.

>>> import parallel_la as la
>>> rewards = la.RewardProbabilities([0.9, 0.81, 0.7, 0.6, 0.5])
>>> la.learn(la.RewardInaction(5, rate=0.005), rewards, members=16, seed=1).action
0
"""

import lazy_loader

# Names load on first use, so that `parallel-la --help` and each worker import only what they need.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("NetworkClassifier", "plots")]  # need extras


def __dir__() -> list[str]:
    return __all__
