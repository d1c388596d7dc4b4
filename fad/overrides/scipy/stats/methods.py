"""Routes the methods of SciPy's distributions, frozen or not, to the formulas when an argument is traced."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from scipy import stats

from fad.array.dispatch import call_untraced
from fad.core.overrides import implements, intercepts
from fad.core.values import is_traced
from fad.overrides.scipy.stats import sampling, univariate
from fad.overrides.scipy.stats.multivariate import Dirichlet, MultivariateNormal, MultivariateStudent

_NORMAL, _FROZEN_NORMAL = type(stats.multivariate_normal), type(stats.multivariate_normal())
_DIRICHLET, _FROZEN_DIRICHLET = type(stats.dirichlet), type(stats.dirichlet([1.0]))
_UNIVARIATE, _FROZEN_UNIVARIATE = (stats.rv_continuous, stats.rv_discrete), (type(stats.norm()), type(stats.poisson(1)))
_MULTIVARIATE: dict[type, Any] = {
    _NORMAL: MultivariateNormal,
    _DIRICHLET: Dirichlet,
    type(stats.multivariate_t): MultivariateStudent,
}
_REFROZEN: dict[type, Callable[[Any], Any]] = {
    _FROZEN_NORMAL: lambda frozen: MultivariateNormal(frozen.mean, frozen.cov_object),
    _FROZEN_DIRICHLET: lambda frozen: Dirichlet(frozen.alpha),
}
DISTRIBUTIONS = (*_UNIVARIATE, *_FROZEN_UNIVARIATE, _DIRICHLET.__mro__[1], _FROZEN_DIRICHLET.__mro__[1])


class DropIn:
    """A proxy for one of SciPy's distributions, whose methods take traced arguments as well as plain ones."""

    def __init__(self, distribution: Any) -> None:
        vars(self)["_distribution"] = distribution

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frozen = call_method(self._distribution.__call__, *args, **kwargs)
        return DropIn(frozen) if isinstance(frozen, DISTRIBUTIONS) else frozen

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._distribution, name)
        if name.startswith("_") or not inspect.ismethod(attribute):
            return attribute
        return self if name == "freeze" else functools.partial(call_method, attribute)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._distribution, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return DropIn, (self._distribution,)

    def __repr__(self) -> str:
        return repr(self._distribution)


def call_method(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a bound method of one of SciPy's distributions, through fad's formulas if an argument is traced."""
    method, distribution, kind = original.__name__, original.__self__, type(original.__self__)
    if kind in _FROZEN_UNIVARIATE and method in univariate.METHODS:
        family = distribution.dist if type(distribution.dist) is DropIn else DropIn(distribution.dist)
        points = inspect.signature(original).bind(*args, **kwargs).args if kwargs or len(args) != 1 else args
        return getattr(family, method)(*points, *distribution.args, **distribution.kwds)
    if method == "rvs":
        return _rvs(original, args, kwargs)
    if not is_traced(args, kwargs):
        return original(*args, **kwargs)
    if isinstance(distribution, _UNIVARIATE):
        if method in ("__call__", "freeze"):
            # SciPy only stores the parameters, and its frozen methods pass them on to `dist`.
            frozen = original(*args, **kwargs)
            frozen.dist = DropIn(frozen.dist)
            return frozen
        if univariate.covers(distribution, method):
            return univariate.evaluate(distribution, method, args, kwargs)
    elif kind in _MULTIVARIATE:
        if method == "__call__":
            return _MULTIVARIATE[kind](*args, **kwargs)
        if hasattr(_MULTIVARIATE[kind], method):
            signature = inspect.signature(original)
            named = signature.bind(*args, **kwargs).arguments
            if kind is not _DIRICHLET and "allow_singular" not in signature.parameters:  # SciPy then allows it
                named["allow_singular"] = True
            points = (named.pop("x"),) if "x" in named else ()
            return getattr(_MULTIVARIATE[kind](**named), method)(*points)
    elif kind in _REFROZEN and method in ("pdf", "logpdf"):
        return getattr(_REFROZEN[kind](distribution), method)(*args, **kwargs)
    name = getattr(getattr(distribution, "dist", distribution), "name", kind.__name__.rpartition("_")[0])
    return call_untraced(original, args, kwargs, f"scipy.stats.{name}.{method}")


def _rvs(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    distribution = original.__self__
    if isinstance(distribution, _UNIVARIATE):
        return sampling.univariate_rvs(distribution, *args, **kwargs)
    named = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    if isinstance(distribution, _FROZEN_UNIVARIATE):
        family = distribution.dist._distribution if type(distribution.dist) is DropIn else distribution.dist
        return sampling.univariate_rvs(family, *distribution.args, **distribution.kwds, **named)
    if not sampling.is_traced(*[x for name, x in named.items() if name != "random_state"]):
        return sampling.multivariate_rvs(original, **named)
    if type(distribution) not in _MULTIVARIATE:
        return call_untraced(original, args, kwargs, f"scipy.stats.{type(distribution).__name__}.rvs")
    options = {name: named.pop(name) for name in ("size", "random_state") if name in named}
    return _MULTIVARIATE[type(distribution)](**named, seed=distribution.random_state).rvs(**options)


def _method_override(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: call_method(MethodType(function, self), *args, **kwargs)


for _kind in (*_UNIVARIATE, *univariate.STOCK, *_FROZEN_UNIVARIATE, *_MULTIVARIATE, *_REFROZEN):
    for _name, _function in inspect.getmembers(_kind, inspect.isfunction):
        if _name == "__call__" or not _name.startswith("_"):
            implements(_function)(_method_override(_function))

# A draw must be traced even if its arguments are plain.
_MULTIVARIATE_BASES: tuple[type, ...] = DISTRIBUTIONS[-2:]
for _base in (*_UNIVARIATE, *_FROZEN_UNIVARIATE, *_MULTIVARIATE_BASES):
    for _kind in type.__subclasses__(_base) if _base in _MULTIVARIATE_BASES else [_base]:
        if inspect.isfunction(_sampler := getattr(_kind, "rvs", None)):
            intercepts(_sampler)(_method_override(_sampler))
