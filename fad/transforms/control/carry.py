"""Recording the body of a loop, whose carry must come out with the types that it went in with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fad.array.operands import converted
from fad.array.python_scalars import in_loop_function
from fad.capture import hooked
from fad.capture.runtime.random import NoUntracedDraws
from fad.core import tree
from fad.core.arrays import ArrayLike
from fad.core.errors import ArgumentError
from fad.core.ir import type_of
from fad.core.signature import Skeleton, split_numbers
from fad.core.tracing import SCALAR, WEAK, Kind
from fad.core.values import as_value, kind_of
from fad.transforms.control.bodies import Body, Operands, adopts, check_callable, numbers_like, path_of, record_body
from fad.transforms.control.long_ints import long_ints, unchanged, with_floats


class LoopKind(NamedTuple):
    """Which of the public loops is being recorded."""

    name: str
    has_counter: bool = False
    """The carry is `(counter, value)`, and errors should speak of the user's value alone."""


SCAN, WHILE_LOOP, FORI_LOOP = LoopKind("scan"), LoopKind("while_loop"), LoopKind("fori_loop", has_counter=True)


def forbid_random_draws(f: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Wrap a loop's function so that a draw that is not traced is an error: every iteration would repeat it."""
    check_callable(f, name)

    def checked(*args: Any) -> Any:
        token = in_loop_function.set(True)
        try:
            with NoUntracedDraws([f, args], name):
                return hooked(f)(*args)
        finally:
            in_loop_function.reset(token)

    return checked


def with_slices(carry: Operands, xs: Operands, slices: list[Any], kinds: list[Kind]) -> Operands:
    """The arguments `(carry, x)` of a loop's body, for `record_body`. The `slices` of `xs` are given as `Type`s."""
    structure = tree.Structure(tuple, None, (carry.skeleton.structure, xs.skeleton.structure))
    return Operands(carry.values + slices, carry.kinds + kinds, Skeleton(structure, carry.skeleton.static))


def _with_floats(carry: Operands, kept: set[int]) -> Operands:
    """The carry with a weak float for each int beyond int64, except at the `kept` positions."""
    static = dict(carry.skeleton.static)
    result = Operands.of(with_floats(carry.skeleton.filled(carry.values), kept))
    kinds = iter(carry.kinds)
    numbers = [i for i in range(carry.skeleton.structure.n_leaves) if i not in dict(result.skeleton.static)]
    return result._replace(kinds=[WEAK if i in static else next(kinds) for i in numbers])


def record_loop(
    step: Callable[..., Any], carry: Operands, arguments: Callable[[Operands], Operands], loop: LoopKind, *, emits: bool
) -> tuple[Body, Operands]:
    """The body, and the initial carry with each Python scalar in the dtype that the body gives it.

    A step that `emits` returns `(carry, y)`, and then the body's `result` is the skeleton of `y`.
    """
    name, counted = loop
    returned = f"the carry that the body of {name} returns"
    own = split_numbers(carry.skeleton.filled(carry.values)[1])[1] if counted else carry.skeleton
    promoted: Operands | None = None  # the carry with floats for the long ints that the body replaces

    def flatten(out: Any) -> tuple[list[ArrayLike], Skeleton]:
        nonlocal promoted
        if emits and not (isinstance(out, tuple | list) and len(out) == 2):
            raise ArgumentError(f"the function of {name} must return a pair, (carry, y); y may be None")
        new, (ys, skeleton) = out[0] if emits else out, split_numbers(with_floats(out[1]) if emits else None)
        kept = unchanged(carry.skeleton, new, name)
        if kept != long_ints(carry.skeleton).keys():
            promoted = _with_floats(carry, kept)
            return [], skeleton
        new = with_floats(new, kept)
        numbers = [new[0], *numbers_like(own, new[1], returned)] if counted else numbers_like(own, new, returned)
        for i, (x, old) in enumerate(zip(numbers, carry.values, strict=True)):
            if adopts(type_of(as_value(x)), kind_of(x), type_of(old)):
                numbers[i] = converted(x, old.dtype)
        return numbers + ys, skeleton

    while True:  # record again whenever a Python scalar in the carry is promoted
        body = record_body(step, arguments(carry), name, flatten=flatten)
        if promoted is not None:
            return record_loop(step, promoted, arguments, loop, emits=emits)
        values, kinds, settled = list(carry.values), list(carry.kinds), True
        for i, (x, new) in enumerate(zip(carry.values, body.program.output_types, strict=False)):
            if adopts(type_of(x), kinds[i], new):
                values[i], settled = converted(x, new.dtype), False
                kinds[i] = WEAK if body.kinds[i] is WEAK else SCALAR
            elif settled and type_of(x) != new:
                raise ArgumentError(
                    f"carry{path_of(own, i - counted)} enters the body of {name} as {type_of(x)} and leaves it as "
                    f"{new}. Give the initial value the shape and dtype that the body returns"
                )
        if settled:
            return body, carry
        carry = Operands(values, kinds, carry.skeleton)
