"""What the overrides of a generator's methods share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import operand, unsupported
from fad.capture.analysis.observer import ReadObserver
from fad.capture.runtime.libraries import directly, library_call
from fad.capture.runtime.placeholders import TRACED, classify_args, unwrapped
from fad.capture.runtime.random import is_traced_generator
from fad.capture.runtime.reporting import REPORTS
from fad.core.arrays import Array
from fad.core.ir import Type
from fad.core.overrides import intercepts
from fad.core.tracing import ARRAY, SCALAR, WEAK, Tracer, strip_constant
from fad.core.values import PYTHON_SCALARS
from fad.primitives.random.draws import Sampler, draw_from
from fad.primitives.random.engines import engine_of
from fad.transforms.control.callback import as_kind


def is_traced(*values: Any) -> bool:
    return classify_args(values) == TRACED


def is_legacy(generator: Any) -> bool:
    return isinstance(generator, np.random.RandomState)


def trial_generator(generator: Any) -> Any:
    """A generator of the same class whose draws are thrown away. They show NumPy's result types and its errors."""
    return _trial_generator(is_legacy(generator))


@functools.cache
def _trial_generator(legacy: bool) -> Any:
    return np.random.RandomState(0) if legacy else np.random.default_rng(0)


def sample(generator: Any, sampler: Sampler, operands: list[Any], result: Type) -> Array:
    """Call a sampler, now if nothing about the call is traced."""
    operands = [operand(x) for x in operands]
    if not is_traced(*operands) and not is_traced_generator(generator):
        numbers = sampler.call(generator, list(map(strip_constant, operands)), result.shape)
        return np.asarray(numbers, result.dtype).reshape(result.shape)[()]
    if engine_of(generator) is None:
        raise unsupported(f"{sampler} from this class of bit generator", "Use one of NumPy's own, such as PCG64")
    is_traced_generator(generator)  # for its refusals
    return draw_from(generator, sampler, operands, result)


def like(x: Array, trial: Any) -> Any:
    """`x` as a Python scalar, a NumPy scalar or an array, whichever `trial` is."""
    kind = WEAK if type(trial) in PYTHON_SCALARS else ARRAY if x.shape or type(trial) is np.ndarray else SCALAR
    return as_kind(x.astype(type(trial)) if kind is WEAK else x, kind)


def overrides_method(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `function(generator, name, *args, **kwargs)` for these methods of `Generator` and `RandomState`.

    It gets the calls in which the generator or an argument is traced.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for name in names:
            for kind in (np.random.Generator, np.random.RandomState):
                if (method := getattr(kind, name, None)) is not None:
                    intercepts(method)(functools.partial(_call, method, function))
                    REPORTS[method] = reads_arguments
        return function

    return register


def reads_arguments(observer: ReadObserver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """One of `np.random`'s callables reads nothing else, although the whole of its module can be reached from it."""
    observer.escape([args, kwargs])


def _call(method: Any, function: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_traced(*args, *kwargs.values()) or is_traced_generator(generator):
        return function(generator, method.__name__, *args, **kwargs)
    return library_call(method.__get__(generator), directly)(*args, **kwargs)


def plain(x: Any) -> Any:
    """An option, such as an axis, with a guard on its value if it is traced."""
    return x.item() if type(x) is Tracer and not x.shape else unwrapped(x, strip_constant)
