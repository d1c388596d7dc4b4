"""`rvs` with a traced generator or traced parameters. The numbers are SciPy's for the same generator."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np
from scipy import stats

from fad.array.operands import as_shape, operand
from fad.capture.runtime.callees import entered, resolve
from fad.capture.runtime.placeholders import unwrapped
from fad.capture.runtime.random import global_generator, is_traced_generator
from fad.core.arrays import Array
from fad.core.ir import Type, type_of
from fad.core.tracing import strip_constant
from fad.core.values import as_result
from fad.overrides.numpy.random.distributions import drawn
from fad.overrides.numpy.random.methods import is_traced, like, sample, trial_generator
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.stats import univariate
from fad.primitives.checks import check_that
from fad.primitives.movement import Shape, broadcast_to
from fad.primitives.random.derivatives import without_derivative
from fad.primitives.random.draws import Sampler

_SMOOTH = """beta betaprime chi chi2 dgamma dweibull erlang expon exponnorm gamma halfnorm laplace logistic lognorm
maxwell nakagami norm skewnorm t uniform"""
_TRACED_SAMPLERS = frozenset(
    type(getattr(stats, name)) for name in [*_SMOOTH.split(), "bernoulli", "binom", "betabinom", "poisson", "rayleigh"]
)
"""The distributions whose own `_rvs` is traced. Another's may reject draws, which would bias its derivative."""

_DOMAIN = "Domain error in arguments. The `scale` must be positive, and the shape parameters valid"


def generator_for(random_state: Any, default: Any) -> Any:
    """As `scipy._lib._util.check_random_state`, where `None` means the distribution's own."""
    if (random_state := default if random_state is None else random_state) is None or random_state is np.random:
        return global_generator()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return random_state
    if not isinstance(random_state, int | np.integer):
        raise ValueError(f"{random_state!r} cannot be used to seed a numpy.random.RandomState instance")
    return resolve(np.random.RandomState)(random_state)


def _scipy_draw(distribution: Any, generator: Any, /, size: Shape, **shapes: Any) -> Any:
    return distribution.rvs(*shapes.values(), size=size, random_state=generator)


def _standard_draw(distribution: Any, generator: Any, size: Shape, shapes: list[Array]) -> Array:
    """A draw with no `loc` or `scale`."""
    kind, is_discrete = type(distribution), isinstance(distribution, stats.rv_discrete)
    by_quantile = kind._rvs is stats.rv_continuous._rvs and not is_discrete
    if kind in _TRACED_SAMPLERS or (by_quantile and (is_traced(*shapes) or univariate.covers(distribution, "ppf"))):
        check_that(resolve(distribution._argcheck)(*shapes), _DOMAIN)
        if kind is type(stats.bernoulli):  # it goes through another of SciPy's functions, which would have no hooks
            return drawn(generator, "binomial", size, np.int64, n=operand(1), p=real_doubles(shapes[0]))
        if not by_quantile:
            return operand(entered(kind._rvs)(distribution, *shapes, size=size, random_state=generator))
        levels = drawn(generator, "random", size)
        if univariate.covers(distribution, "ppf"):
            return univariate.evaluate(distribution, "ppf", (levels, *shapes), {})
        return resolve(distribution._ppf)(levels, *[broadcast_to(x, size) for x in shapes])
    sampler = Sampler(functools.partial(_scipy_draw, distribution), tuple(f"shape{i}" for i in range(len(shapes))))
    is_integer = is_discrete and not hasattr(distribution, "xk")
    dtype = np.int64 if is_integer else distribution.xk.dtype if is_discrete else np.float64
    x = sample(generator, sampler, shapes, Type(size, np.dtype(dtype)))
    return functools.reduce(without_derivative, [] if is_discrete else filter(is_traced, shapes), x)


def univariate_rvs(distribution: Any, /, *args: Any, random_state: Any = None, **kwargs: Any) -> Any:
    generator = generator_for(random_state, distribution.random_state)
    if not is_traced(*args, *kwargs.values()) and not is_traced_generator(generator):
        args, kwargs = unwrapped((args, kwargs), strip_constant)
        return distribution.rvs(*args, random_state=generator, **kwargs)
    is_discrete = isinstance(distribution, stats.rv_discrete)
    count = distribution.numargs + 2 - is_discrete
    args, size = (args[:-1], args[-1]) if len(args) == count + 1 else (args, kwargs.pop("size", None))
    shapes, loc, scale = distribution._parse_args(*args, **kwargs)
    shapes, loc, scale = [(operand if is_discrete else real_doubles)(x) for x in shapes], operand(loc), operand(scale)
    common = np.broadcast_shapes(*[x.shape for x in (*shapes, loc, scale)])
    size = common if size is None else (*[1] * (len(common) - len(as_shape(size))), *as_shape(size))
    if np.broadcast_shapes(common, size) != size:
        raise ValueError(f"size does not match the broadcast shape of the parameters. {size}, {common}")
    check_that(scale >= 0, _DOMAIN)
    if not is_traced(scale) and np.all(scale == 0):  # SciPy then draws nothing
        return loc * np.ones(size)
    x = _standard_draw(distribution, generator, size, shapes) * scale + loc
    if not is_discrete or hasattr(distribution, "xk"):
        return as_result(x)
    return like(x.astype(np.int64), None if size else 0)


def _given_draw(method: Any, kwargs: Any, generator: Any) -> Any:
    return method(random_state=generator, **kwargs)


def multivariate_rvs(method: Any, /, random_state: Any = None, **kwargs: Any) -> Any:
    """The bound `rvs` of any multivariate distribution, on plain arguments."""
    generator = generator_for(random_state, method.__self__.random_state)
    call = functools.partial(_given_draw, method, copy.deepcopy(unwrapped(kwargs, strip_constant)))
    if not is_traced_generator(generator):
        return call(generator)
    trial = call(trial_generator(generator))
    return like(sample(generator, Sampler(call, broadcasts=False), [], type_of(np.asarray(trial))), trial)
