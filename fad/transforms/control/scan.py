"""`scan`: a loop of known length. Its rules are in `scan_rules`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from fad.core import tree
from fad.core.arrays import Array
from fad.core.errors import ArgumentError
from fad.core.ir import Type
from fad.core.tracing import ARRAY, SCALAR
from fad.core.values import as_result, is_array_like, is_inexact
from fad.primitives.control import ScanParams, scan_p
from fad.transforms.arguments import private_value
from fad.transforms.control.bodies import Operands, without_sites
from fad.transforms.control.carry import SCAN, LoopKind, forbid_random_draws, record_loop, with_slices


def _length(xs: Operands, length: SupportsIndex | None) -> int:
    if xs.skeleton.static or any(not x.shape for x in xs.values):
        raise ArgumentError(
            "scan runs along the first axis of each leaf of xs, so all of them must be arrays. Pass np.array(xs) in "
            "place of a list of numbers, or a number of steps as length="
        )
    lengths = [x.shape[0] for x in xs.values] + ([] if length is None else [operator.index(length)])
    if len(set(lengths)) != 1 or lengths[0] < 0:
        names = [*(f"xs{path}" for path in xs.skeleton.structure.paths()), "length"]
        found = ", ".join(f"{name} gives {n}" for name, n in zip(names, lengths)) or "neither xs nor length is given"
        raise ArgumentError(f"scan needs one number of steps, but {found}")
    return lengths[0]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`. Returns the last carry and the stacked `y`s.

    `f` is traced once, so the carry keeps its structure, shapes and dtypes. Under `jit` this is a native loop.

    >>> fad.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    xs = tree.map(lambda x: private_value(x) if is_array_like(x) else x, xs)
    return plain_scan(forbid_random_draws(f, "scan"), init, xs, length=length, reverse=reverse)


def plain_scan(
    f: Callable[..., Any],
    init: Any,
    xs: Any = None,
    *,
    length: SupportsIndex | None = None,
    reverse: bool = False,
    loop: LoopKind = SCAN,
    count: Any = None,
    is_replay: bool = False,
) -> Any:
    """`scan` for fad's own rules. It skips the search for random generators, which would walk all their programs.

    With a `count`, an int64, only that many leading rows are run. If it `is_replay`, its sites have been run before.
    """
    scanned = Operands.of(xs, copy=False)  # residuals are large, and no rule writes to them
    length = _length(scanned, length)
    slices = [Type(x.shape[1:], x.dtype) for x in scanned.values]
    kinds = [ARRAY if t.shape else SCALAR for t in slices]
    body, carry = record_loop(f, Operands.of(init), lambda c: with_slices(c, scanned, slices, kinds), loop, emits=True)
    n = len(carry.values)
    params = ScanParams(
        without_sites(body.program) if is_replay else body.program,
        length,
        bool(reverse),
        len(body.captured),
        n,
        count is not None,
    )
    out = scan_p.apply([*body.captured, *carry.values, *scanned.values, *([] if count is None else [count])], params)
    # No trace has seen a plain floating array, so it needs no copy.
    ys = [y if type(y) is np.ndarray and is_inexact(y) else as_result(y) for y in out[n:]]
    return carry.skeleton.filled(map(as_result, out[:n])), body.result.filled(ys)


def scan_like(
    step: Callable[..., Any], init: Any, xs: Any, params: ScanParams, args: Sequence[Array], *, backwards: bool = False
) -> Any:
    """A scan over the same rows as the one with these `params` and operands, in the opposite order if `backwards`."""
    reverse = params.reverse != backwards
    return plain_scan(
        step, init, xs, length=params.length, reverse=reverse, count=params.count_in(args), is_replay=backwards
    )
