"""Dynamic slices, such as `i : i + 2` with a traced `i`: the start differs from run to run, but the length does not.

In a loop or under `vmap` the start has no single value, and under `jit` a guard on it would recompile for each value.
The length is found by evaluating the bounds at trial values, and is checked again whenever the program runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Atom, Literal
from fad.core.staging import StagingTrace
from fad.core.tracing import Tracer, example, strip_constant
from fad.primitives.checks import can_branch_on, check_that

_STEPS = 12  # how far back the arithmetic is followed
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "cast")


def _value_of(atom: Atom, trace: StagingTrace) -> Array:
    return atom.value if isinstance(atom, Literal) else Tracer(trace, None, atom, *atom.type)


def _varies(x: Array) -> bool:
    """Whether `x` depends on a batch index or on a loop's iteration. Nothing is computed, as it might fail."""
    x = strip_constant(x)
    if type(x) is not Tracer:
        return False
    if not isinstance(x._owner, StagingTrace):
        return not x._owner.carries_values or _varies(x._inner)
    program, captured = x._owner.finish([x])
    needed = {x._tag}
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
    return any(
        _varies(captured[i]) if i < len(captured) else example(_value_of(var, x._owner)) is None
        for i, var in enumerate(program.inputs)
        if var in needed
    )


def _trial_value(x: Array, trial: int, is_unknown: Callable[[Array], bool], steps: int = _STEPS) -> Any:
    """The value of `x` in the first element of any batch, with `trial` substituted for every unknown."""
    if not is_unknown(x := strip_constant(x)):
        return example(x)
    assert type(x) is Tracer
    if not isinstance(x._owner, StagingTrace):
        return _trial_value(x._inner, trial, is_unknown, steps)[0]
    program, captured = x._owner.finish([x])
    if x._tag in program.inputs:
        if (position := program.inputs.index(x._tag)) < len(captured):
            return _trial_value(captured[position], trial, is_unknown, steps)
    else:
        producer = next(e for e in reversed(program.equations) if x._tag in e.outputs)
        if steps and producer.primitive.name in _ARITHMETIC:
            operands = [
                _trial_value(_value_of(atom, x._owner), trial, is_unknown, steps - 1) for atom in producer.inputs
            ]
            return producer.primitive.impl(*operands, **producer.params)
    return np.full(x.shape, trial, x.dtype)


def _is_staged(x: Array) -> bool:
    return type(x) is Tracer and isinstance(x._owner, StagingTrace) and not isinstance(x._tag, Literal)


def is_dynamic_slice(entry: object) -> bool:
    """Whether an entry of a key is a forward slice between two traced integers."""
    return (
        type(entry) is slice
        and all(
            type(x) is Tracer and not x.shape and x.dtype.kind in "iu"
            for x in map(strip_constant, (entry.start, entry.stop))
        )
        and (entry.step is None or (type(entry.step) is int and entry.step > 0))
    )


def dynamic_positions(entry: slice, n: int) -> Array | None:
    """The positions that a dynamic slice selects along an axis of size `n`; `None` if its bounds must be guarded."""
    start, stop = entry.start, entry.stop
    varies = not can_branch_on(start) and (_varies(start) or _varies(stop))
    is_unknown = _varies if varies else _is_staged
    length, other = (int(_trial_value(stop, t, is_unknown)) - int(_trial_value(start, t, is_unknown)) for t in (1, 2))
    if not length == other > 0:
        return None
    fits = (stop - start == length) & ((start >= 0) | (stop < 0)) & (start >= -n) & (stop <= n)
    if varies:
        message = (
            f"a slice with traced bounds must keep its length of {length}, and so stay within the axis of size {n}"
        )
        check_that(fits, f"{message}. Pad the array, or select with np.where", IndexError)
    elif not fits:
        return None
    return start + np.arange(0, length, entry.step)
