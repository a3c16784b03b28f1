"""Modules of learning automata, in parallel on processes and MPI ranks.

>>> import parallel_la as la
>>> rewards = la.RewardProbabilities([0.9, 0.81, 0.7, 0.6, 0.5])
>>> la.learn(la.RewardInaction(5, rate=0.005), rewards, members=16, seed=1).action
0
"""

# Names load on first use, so that `parallel-la --help` and each worker import only what they need.

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parallel_la import plots as plots
    from parallel_la import theory as theory
    from parallel_la.classifier import NetworkClassifier as NetworkClassifier
    from parallel_la.environments import LabelledPatterns as LabelledPatterns
    from parallel_la.environments import PayoffTable as PayoffTable
    from parallel_la.environments import RewardProbabilities as RewardProbabilities
    from parallel_la.errors import CheckpointError as CheckpointError
    from parallel_la.errors import PayoffError as PayoffError
    from parallel_la.errors import RunError as RunError
    from parallel_la.module import Module as Module
    from parallel_la.module import learn as learn
    from parallel_la.optimize.ask_tell import Optimizer as Optimizer
    from parallel_la.optimize.result import OptimizeResult as OptimizeResult
    from parallel_la.optimize.space import Choice as Choice
    from parallel_la.optimize.space import Integer as Integer
    from parallel_la.optimize.space import Real as Real
    from parallel_la.optimize.tuning import maximize as maximize
    from parallel_la.optimize.tuning import minimize as minimize
    from parallel_la.result import Result as Result
    from parallel_la.rules.cala import CALA as CALA
    from parallel_la.rules.discrete import DiscretePursuit as DiscretePursuit
    from parallel_la.rules.discrete import DiscreteRewardInaction as DiscreteRewardInaction
    from parallel_la.rules.gla import GLA as GLA
    from parallel_la.rules.network import And as And
    from parallel_la.rules.network import GLAUnits as GLAUnits
    from parallel_la.rules.network import Hyperplanes as Hyperplanes
    from parallel_la.rules.network import Largest as Largest
    from parallel_la.rules.network import Network as Network
    from parallel_la.rules.network import Or as Or
    from parallel_la.rules.pla import PLA as PLA
    from parallel_la.rules.pursuit import Pursuit as Pursuit
    from parallel_la.rules.reward_inaction import RewardInaction as RewardInaction
    from parallel_la.rules.reward_penalty import RewardPenalty as RewardPenalty
    from parallel_la.rules.sequential import SequentialRule as SequentialRule
    from parallel_la.rules.team import Team as Team
    from parallel_la.rules.team_pursuit import TeamPursuit as TeamPursuit
    from parallel_la.speedup.report import SpeedupReport as SpeedupReport
    from parallel_la.speedup.sweep import measure_speedup as measure_speedup

_MODULES = {
    "classifier": "NetworkClassifier",
    "environments": "LabelledPatterns PayoffTable RewardProbabilities",
    "errors": "CheckpointError PayoffError RunError",
    "module": "Module learn",
    "optimize.ask_tell": "Optimizer",
    "optimize.result": "OptimizeResult",
    "optimize.space": "Choice Integer Real",
    "optimize.tuning": "maximize minimize",
    "plots": "",
    "result": "Result",
    "rules.cala": "CALA",
    "rules.discrete": "DiscretePursuit DiscreteRewardInaction",
    "rules.gla": "GLA",
    "rules.network": "And GLAUnits Hyperplanes Largest Network Or",
    "rules.pla": "PLA",
    "rules.pursuit": "Pursuit",
    "rules.reward_inaction": "RewardInaction",
    "rules.reward_penalty": "RewardPenalty",
    "rules.sequential": "SequentialRule",
    "rules.team": "Team",
    "rules.team_pursuit": "TeamPursuit",
    "speedup.report": "SpeedupReport",
    "speedup.sweep": "measure_speedup",
    "theory": "",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES.keys() - {"NetworkClassifier"})  # `import *` must work without the extras


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
