"""Optimisers for pytrees of parameters."""

from fad.learning import optimisers as _optimisers
from fad.learning.minimize import minimize
from fad.learning.optimisers import adam, sgd

__all__ = ["adam", "minimize", "sgd"]

# Released pickles look for these here.
_Optimiser = _optimisers._Optimiser
_adam_direction = _optimisers._adam_direction
_with_momentum = _optimisers._with_momentum


def __dir__() -> list[str]:
    return __all__
