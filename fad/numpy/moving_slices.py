"""Slices such as `i : i + 2` inside a loop or under `vmap`: their place has no single value, but their length has.

The length is found by trying values in the arithmetic behind the bounds, and checked again whenever the program runs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fad.core.program import Atom, Literal
from fad.core.staging import StagingTrace
from fad.core.tracing import Array, Tracer, example, released
from fad.primitives.checks import can_branch_on, check_that

_STEPS = 12  # how far back the arithmetic is followed
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "cast")


def _named(atom: Atom, trace: StagingTrace) -> Array:
    return atom.value if isinstance(atom, Literal) else Tracer(trace, None, atom, *atom.type)


def _varies(x: Array) -> bool:
    """Whether `x` depends on a member of a batch or on a step of a loop. Nothing is computed, as it might fail."""
    x = released(x)
    if type(x) is not Tracer:
        return False
    if not isinstance(x.owner, StagingTrace):
        return not x.owner.carries_values or _varies(x.value)
    program, captured = x.owner.finish([x])
    needed = {x.tag}
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
    return any(
        _varies(captured[i]) if i < len(captured) else example(_named(var, x.owner)) is None
        for i, var in enumerate(program.inputs)
        if var in needed
    )


def _specimen(x: Array, trial: int, steps: int = _STEPS) -> Any:
    """The value of `x` in the first member of a batch, if all that is unknown were `trial`."""
    if not _varies(x := released(x)):
        return example(x)
    if not isinstance(x.owner, StagingTrace):
        return _specimen(x.value, trial, steps)[0]
    program, captured = x.owner.finish([x])
    if x.tag in program.inputs[: len(captured)]:
        return _specimen(captured[program.inputs.index(x.tag)], trial, steps)
    for primitive, inputs, outputs, params, _ in program.equations:
        if steps and primitive.name in _ARITHMETIC and outputs[0] is x.tag:
            return primitive.impl(*[_specimen(_named(a, x.owner), trial, steps - 1) for a in inputs], **params)
    return np.full(x.shape, trial, x.dtype)


def moving_length(entry: Any) -> int | None:
    """`stop - start`, if `entry` is a slice that moves and that seems to keep one length."""
    if type(entry) is not slice or not (entry.step is None or (type(entry.step) is int and entry.step > 0)):
        return None
    bounds = entry.start, entry.stop
    if not all(type(x) is Tracer and not x.shape and x.dtype.kind in "iu" for x in bounds):
        return None
    if can_branch_on(entry.start) or not any(map(_varies, bounds)):
        return None
    first, second = (int(_specimen(entry.stop, trial)) - int(_specimen(entry.start, trial)) for trial in (1, 2))
    return first if first == second > 0 else None


def moving_positions(entry: slice, length: int, n: int) -> Array:
    """The positions that a moving slice selects along an axis of size `n`."""
    start, stop = entry.start, entry.stop
    check_that(
        (stop - start == length) & ((start >= 0) | (stop < 0)) & (stop <= n),
        f"a slice with traced bounds must keep its length of {length}, and so stay within the axis of size {n}. "
        "Pad the array, or select with np.where",
        IndexError,
    )
    return start + np.arange(0, length, entry.step)
