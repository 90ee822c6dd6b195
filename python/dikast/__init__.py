"""Runs open-weight judge, reward, reranker and NLI models in-process, and ranks systems with intervals.

`Model` scores texts, `RewardFunction` serves TRL, and `arena`, `rank`, `grade`, `audit`, `claims` and
`compare` are the jobs of the command line. `dikast.deepeval` and `dikast.inspect_ai` hold adapters.
"""

from ._errors import DikastError, DikastWarning, InputError, ModelError, RunError, UsageError
from ._extension import native as _module
from ._jobs import Result, arena, audit, claims, compare, grade, rank
from ._model import Model, Scores
from ._reward import RewardFunction

__version__: str = _module.VERSION
__all__ = [
    "DikastError",
    "DikastWarning",
    "InputError",
    "Model",
    "ModelError",
    "Result",
    "RewardFunction",
    "RunError",
    "Scores",
    "UsageError",
    "arena",
    "audit",
    "claims",
    "compare",
    "grade",
    "rank",
]
