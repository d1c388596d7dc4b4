"""Flattens the user's arguments and results to lists of arrays and back, with errors for those that do not fit."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.array.adapters import adapter_for
from fad.array.foreign import check_argument, scalar_result
from fad.array.layout import layout_of
from fad.array.operands import converted, operand, weak_type
from fad.capture import hooked
from fad.capture.runtime.memos import warn_of_derived_attributes
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.errors import ArgumentError, warn
from fad.core.ir import Type, type_of
from fad.core.ownership import Snapshots, is_sole_holder
from fad.core.tracing import WEAK, Tracer, snapshot, strip_ended
from fad.core.values import PYTHON_SCALARS, as_result, as_value, is_array_like, is_inexact, is_number, kind_of
from fad.primitives.rules import Cell, zeros
from fad.transforms.copies import Containers, Copies, name_of, wants_writes

_STATIC_INSIDE = (np.ndarray, np.generic, range)  # an array of names, say, beside the parameters
_FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})


def standing_for(tracer: Any, original: Any) -> Tracer:
    """Give a new input tracer the `Kind` and the memory layout of the argument that it replaces."""
    tracer._kind = kind_of(original)
    if tracer.shape and (layout := layout_of(original)) is not None:
        tracer._layout = layout
    return tracer


def _as_passed(tracer: Tracer, original: Any) -> Any:
    adapter = adapter_for(original)
    return adapter.wrap_like(tracer, original) if adapter else standing_for(tracer, original)


def _is_float_array(x: Any) -> bool:
    """Whether `x` is the commonest kind of argument, which needs no check and no conversion."""
    return type(x) is np.ndarray and x.dtype in _FLOATS and x.ndim > 0


def private_value(x: ArrayLike) -> Array:
    """A copy of an argument's current value, which later writes by user code cannot change."""
    if _is_float_array(x):
        return x.copy("K")
    check_argument(x)
    x = strip_ended(as_value(x))
    return snapshot(x) if type(x) is Tracer else x.copy("K") if x.shape else x


def warn_of_labels(arguments: Any) -> None:
    """Warn if flattening `arguments` will strip a traced pandas object to its array before user code gets it."""
    if tree.WRAPPERS and tree.holds_wrapper(arguments):
        warn(
            "a traced series or frame arrives in this function as its array, whose methods differ from pandas': "
            ".std() has ddof=0, and NaN is not skipped. Pass its .to_numpy()"
        )


def to_user(x: Any) -> Any:
    """A leaf of a result as the caller should get it, with the tracers of ended traces unwrapped."""
    if type(x) is not Tracer:
        return x
    value = as_result(x)
    if x._kind is WEAK:
        return standing_for(value, x) if type(value) is Tracer else value.item()
    return value


class Variables(NamedTuple):
    """A pytree split into its variables, the leaves that have a derivative, and the rest.

    `positions` are the variables' indices in `leaves`, and `values` are their values as arrays.
    """

    structure: tree.Structure
    leaves: list[Any]
    positions: list[int]
    values: list[Array]

    @property
    def types(self) -> list[Type]:
        return [type_of(x) for x in self.values]

    def replaced(self, values: Iterable[Any], others: Sequence[Any] | None = None) -> Any:
        """The pytree with other values for its variables."""
        leaves = list(self.leaves if others is None else others)
        for position, value in zip(self.positions, values, strict=True):
            leaves[position] = value
        return tree.assemble(self.structure, iter(leaves))

    def traced(self, tracers: Iterable[Tracer]) -> Any:
        """The pytree to pass to the user's function, with `tracers` for its variables."""
        leaves = self.leaves.copy()
        for position, tracer in zip(self.positions, tracers, strict=True):
            leaves[position] = _as_passed(tracer, leaves[position])
        return tree.assemble(self.structure, iter(leaves))

    def value(self) -> Any:
        """The pytree for the caller, once the trace has ended."""
        variable = set(self.positions)
        return self.replaced(
            map(as_result, self.values),
            [None if i in variable else to_user(leaf) for i, leaf in enumerate(self.leaves)],
        )

    def derivative(self, values: Iterable[Array | None]) -> Any:
        """A derivative with this structure, for the caller. `None` in `values` is zero; other leaves are `None`."""
        cells = list(map(Cell, values))
        del values  # so that an array that only the list held needs no copy
        leaves: list[Any] = [None] * len(self.leaves)
        for position, x, cell in zip(self.positions, self.values, cells, strict=True):
            if type(cell.value) is np.ndarray and cell.value.ndim > 0 and is_sole_holder(cell, "value"):
                leaves[position] = cell.value
            else:
                leaves[position] = as_result(zeros(x) if cell.value is None else cell.value)
        return tree.assemble(self.structure, iter(leaves))

    def matching(self, given: Any, name: str) -> list[Array]:
        """The user's tangents or cotangents for these variables, checked and cast."""
        leaves = tree.flatten_like(self.structure, given, name)
        if len(self.positions) < len(leaves):
            self._warn_of_dropped(leaves, name)
        result = []
        for position, x in zip(self.positions, self.values, strict=True):
            leaf = leaves[position]
            if type(leaf) in (list, tuple) and leaf and all(map(is_number, tree.leaves(leaf))):
                with contextlib.suppress(ValueError):  # a ragged one gets the error below
                    leaf = operand(leaf)
            value = private_value(leaf) if is_array_like(leaf) else None
            if value is None or value.shape != x.shape or (value.dtype.kind == "c" and x.dtype.kind != "c"):
                found = type(leaf).__name__ if value is None else type_of(value)
                raise ArgumentError(
                    f"{name}{self.structure.paths()[position]} should be an array of shape {x.shape} like the "
                    f"{type_of(x)} value that it belongs to, but is {found}"
                )
            result.append(converted(value, x.dtype))
        return result

    def _warn_of_dropped(self, given: Sequence[Any], name: str) -> None:
        variable = set(self.positions)
        for i, (leaf, tangent) in enumerate(zip(self.leaves, given, strict=True)):
            if (
                type(leaf) is int
                and i not in variable
                and type(tangent) is not Tracer
                and isinstance(tangent, float)
                and tangent
            ):
                warn(
                    f"{name}{self.structure.paths()[i]} has no effect, since a Python int inside a container is a "
                    f"constant. Write {float(leaf)} to make it a variable"
                )


def variables(args: tuple[Any, ...], transform: str, snapshots: Snapshots | None = None) -> Variables:
    """The arguments to differentiate. Integers count as float64, but a Python int inside a container is static."""
    leaves, structure = tree.flatten(args)
    if len(leaves) > len(args):
        warn_of_derived_attributes(structure, args)
    positions, values, start = [], [], 0
    for child in structure.children:
        whole = child.kind is None
        stop = start + (1 if whole else child.n_leaves)
        for position in range(start, stop):
            leaf = leaves[position]
            if _is_float_array(leaf):
                positions.append(position)
                values.append(leaf if snapshots and snapshots.can_spare(leaf) else leaf.copy("K"))
            elif not is_number(leaf) and (not is_array_like(leaf) or (not whole and isinstance(leaf, _STATIC_INSIDE))):
                if whole:
                    raise ArgumentError(
                        f"{transform} cannot differentiate with respect to a {type(leaf).__name__}. Pass floats, "
                        "arrays or containers of them; choose another with argnums; or use fad.tree.register"
                    )
            elif whole or (weak_type(leaf) is not int and as_value(leaf).dtype.kind != "b"):
                value = as_value(leaf) if snapshots and snapshots.can_spare(leaf) else private_value(leaf)
                positions.append(position)
                values.append(value if is_inexact(value) else converted(value, np.float64))
        start = stop
    return Variables(structure, leaves, positions, values)


def results(out: Any, transform: str) -> Variables:
    """Split what a differentiated function returned. Only floating-point leaves have a derivative."""
    if type(out) is Tracer and is_inexact(out):
        return Variables(tree.LEAF, [out], [0], [strip_ended(out)])
    leaves, structure = tree.flatten(out)
    positions: list[int] = []
    values: list[ArrayLike] = []
    leaves = [as_value(leaf) if adapter_for(leaf) else scalar_result(leaf) for leaf in leaves]
    for position, leaf in enumerate(leaves):
        if not is_number(leaf) and not isinstance(leaf, str) and type(leaf) is not int:
            raise ArgumentError(
                f"the function under {transform} returned a {type(leaf).__name__} at result"
                f"{structure.paths()[position]}. Return numbers, arrays or containers of them; use has_aux for the rest"
            )
        if not isinstance(leaf, str):
            value: ArrayLike = strip_ended(as_value(leaf))
            if is_inexact(value) or type(leaf) in PYTHON_SCALARS - {bool}:
                positions.append(position)
                values.append(value if is_inexact(value) else np.float64(value))
    return Variables(structure, leaves, positions, values)


def split_aux(out: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return out, None
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise ArgumentError("with has_aux=True the function must return a pair, (result, aux)")
    return out[0], tree.map(tree.unwrap, out[1]) if tree.WRAPPERS else out[1]  # while the trace is still running


def primal_tuple(primals: Any, name: str) -> tuple[Any, ...]:
    if type(primals) not in (tuple, list):
        raise ArgumentError(f"{name} must be a tuple with an entry for each argument; for one argument write (x,)")
    return tuple(primals)


def _call_on_copies(
    f: Callable[..., Any], numbers: Sequence[int], args: Sequence[Any], passed: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Call `f` on `passed`, which is `args` with tracers in the arguments at `numbers`, which are sorted."""
    originals, traced, is_flat = [], [], not tree.WRAPPERS
    for n in numbers:
        originals.append(args[n])
        traced.append(passed[n])
        is_flat = is_flat and type(passed[n]) is Tracer

    def name(position: int) -> str:
        return name_of(f, (tuple([x if n in numbers else None for n, x in enumerate(args)]), {}), position)

    containers = Containers(traced) if wants_writes(f) else None
    if not is_flat:
        originals, traced = tree.leaves(originals), tree.leaves(traced)
    with Copies(f, "a derivative", originals, traced, name, others=(passed, kwargs)) as copies:
        out = hooked(f)(*passed, **kwargs)
    if containers is not None and (copies.written or containers.changed()):
        warn(
            f"in_place=True cannot apply to {name(copies.written[0]) if copies.written else 'a container'}, since a "
            "derivative works on a copy of each argument that it is taken with respect to. Return the new value, with "
            "has_aux=True"
        )
    return out


def on_copies(f: Callable[..., Any], primals: Sequence[Any]) -> Callable[..., Any]:
    """`f`, to be called with tracers in place of all of its arguments, which are `primals`."""
    return lambda *traced: _call_on_copies(f, range(len(traced)), primals, traced, {})


@functools.lru_cache(maxsize=256)
def _positions(argnums: tuple[int, ...], n_args: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The positions that `argnums` names in a call with `n_args` arguments: in its own order, and sorted."""
    for n in argnums:
        if not -n_args <= n < n_args:
            raise ArgumentError(
                f"argnums includes {n}, but the call has {n_args} positional arguments. "
                "Pass the arguments to differentiate by position"
            )
    numbers = tuple([n % n_args for n in argnums])
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"argnums={argnums} names an argument twice; list each once")
    return numbers, tuple(sorted(numbers))


class Chosen:
    """The arguments that `argnums` selects. It never changes, so `jit` has nothing in it to check."""

    def __init__(self, argnums: int | Sequence[int]) -> None:
        self._is_single = not isinstance(argnums, tuple | list | range)
        numbers: list[Any] = list(argnums) if isinstance(argnums, tuple | list | range) else [argnums]
        if not numbers or any(isinstance(n, bool) or not isinstance(n, int | np.integer) for n in numbers):
            raise ArgumentError(f"argnums must be an int or a tuple of ints, but is {argnums!r}")
        self._numbers = tuple(map(int, numbers))

    def bound(
        self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """`f` as a function of the chosen arguments alone, and those arguments."""
        numbers, in_order = _positions(self._numbers, len(args))

        def partial(*chosen: Any) -> Any:
            merged = list(args)
            for i, n in enumerate(numbers):
                merged[n] = chosen[i]
            return _call_on_copies(f, in_order, args, merged, kwargs)

        return partial, tuple(map(args.__getitem__, numbers))

    def unpacked(self, derivatives: tuple[Any, ...]) -> Any:
        return derivatives[0] if self._is_single else derivatives
