"""`vmap`: which axes of which arguments are mapped, and working through a batch in chunks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fad.array.foreign import scalar_result
from fad.array.layout import UNKNOWN, layout_of, strides_of
from fad.array.operands import holds_tracer
from fad.capture import hooked
from fad.capture.runtime.random import NoUntracedDraws
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.context import staging_scope
from fad.core.errors import ArgumentError, MutationError, NoValueError, UnsupportedError
from fad.core.primitive import FAILURES, Flags
from fad.core.tracing import Tracer, concrete, strip_ended
from fad.core.values import as_result, as_value, is_array_like, is_number
from fad.primitives.movement import moved, with_batch_axis
from fad.transforms.arguments import private_value, standing_for, warn_of_labels
from fad.transforms.batching.members import MemberScope
from fad.transforms.batching.trace import BatchTrace
from fad.transforms.control.scan import plain_scan
from fad.transforms.copies import Containers, Copies, container_error, name_of, wants_writes
from fad.transforms.overlap import is_array
from fad.transforms.regions import Obstacle, explored, with_reason
from fad.transforms.wrapping import P, result_of

_FOR_POSITIONAL = "change in_axes to None to share it, or pass an array in place of a list"
_FOR_KEYWORD = "keyword arguments are always mapped, so share it with functools.partial"


def _axis_of_each_leaf(axes: Any, structure: tree.Structure, name: str) -> list[int | None]:
    """Broadcast `in_axes` or `out_axes` to the leaves. An axis, or `None`, in place of a container applies to all."""
    if axes is None or (isinstance(axes, int | np.integer) and not isinstance(axes, bool)):
        return [axes if axes is None else int(axes)] * structure.n_leaves
    if structure.kind is None or tree.is_leaf(axes):
        raise ArgumentError(f"{name} should be an int or None, or a container of them like the value, but is {axes!r}")
    if type(axes) in (list, tuple) and structure.kind in (list, tuple):
        axes = structure.kind(axes)
    parts = zip(tree.children_like(structure, axes, name), structure.children, structure.labels(), strict=True)
    return [axis for part, child, label in parts for axis in _axis_of_each_leaf(part, child, name + label)]


def _checked_axis(axis: int, ndim: int, name: Callable[[], str], remedy: str) -> int:
    if not -ndim <= axis < ndim:
        raise ArgumentError(f"vmap is to use axis {axis} of {name()}, which has {ndim} axes; {remedy}")
    return axis % ndim


def _shared(x: Any, trace: BatchTrace) -> Any:
    """An argument that is not mapped. An array becomes a tracer, which accepts batched indices and refuses writes."""
    if type(x) is not np.ndarray or not is_number(x):
        return x
    tracer = standing_for(trace.lift(as_value(x)), x)
    tracer._born = 0  # it counts as made outside the vmap
    return tracer


class _Chunk(NamedTuple):
    """The result for a part of the batch."""

    size: int
    values: list[Any]
    mapped: Flags
    structure: tree.Structure


class _Call:
    """The arguments of one call, with the batch axis first on those that are mapped."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any, in_place: bool) -> None:
        warn_of_labels((args, kwargs))
        self.leaves, self.structure = tree.flatten((args, kwargs))
        positional, named = self.structure.children
        n_positional = positional.n_leaves
        axes = _axis_of_each_leaf(in_axes, positional, "in_axes") + [0] * named.n_leaves
        self.batches: dict[int, Array] = {}
        self._axes: dict[int, int] = {}
        for i, (leaf, axis) in enumerate(zip(self.leaves, axes, strict=True)):
            if axis is not None:
                x: ArrayLike = private_value(leaf) if is_array_like(leaf) else np.False_
                remedy = _FOR_POSITIONAL if i < n_positional else _FOR_KEYWORD
                self._axes[i] = _checked_axis(axis, x.ndim, functools.partial(self._name, i), remedy)
                self.batches[i] = moved(x, self._axes[i], 0)
        if not self.batches:
            raise ArgumentError("vmap has nothing to map over; give at least one argument an axis in in_axes")
        self._arguments, self._written = (args, kwargs), set[int]()
        # With `in_place`, the final values of these leaves follow the function's own results in each chunk.
        self._targets = [i for i in self.batches if self.batches[i].ndim > 1] if in_place else None
        first, *others = self.batches
        self.size = self.batches[first].shape[0]
        for other in others:
            if (size := self.batches[other].shape[0]) != self.size:
                raise ArgumentError(
                    f"vmap got batches of different sizes: {self._name(first)} has {self.size} and "
                    f"{self._name(other)} has {size}. Check in_axes; None shares an argument with the whole batch"
                )

    def _name(self, leaf: int) -> str:
        path = self.structure.paths()[leaf]
        return ("args" if path.startswith("[0]") else "kwargs") + path[3:]

    def _run(self, f: Callable[..., Any], parts: dict[int, Array], size: int) -> _Chunk:
        """Run `f` on some members. If they branch differently, stage its branches; failing that, split them up."""
        try:
            return self._traced(f, parts, trace := BatchTrace(size))
        except NoValueError as error:
            refusal = error
        has_fallback = staging_scope.get() is None
        try:
            return self._traced(f, parts, BatchTrace(size), functools.partial(explored, has_fallback=has_fallback))
        except (Obstacle, UnsupportedError, *FAILURES) as obstacle:
            if trace.divergence is None:
                raise with_reason(refusal, obstacle) from None
        values = np.reshape(concrete(trace.divergence), (size, -1))
        labels = np.unique(values, axis=0, return_inverse=True)[1].ravel()
        groups = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
        if len(groups) == 1:
            raise refusal
        chunks = [self._run(f, {i: x[group] for i, x in parts.items()}, len(group)) for group in groups]
        return _reassembled(chunks, np.argsort(np.concatenate(groups)))

    def _traced(
        self, f: Callable[..., Any], parts: dict[int, Array], trace: BatchTrace, run: Any = operator.call
    ) -> _Chunk:
        with trace, MemberScope(trace, stores_own=True), NoUntracedDraws([f, self.leaves], "vmap"):
            leaves = [
                self._member(i, trace, parts[i]) if i in parts else _shared(x, trace) for i, x in enumerate(self.leaves)
            ]
            args, kwargs = tree.assemble(self.structure, iter(leaves))
            containers = Containers((args, kwargs)) if self._targets is not None else None
            with Copies(f, "vmap", [*self.leaves], [*leaves], functools.partial(name_of, f, self._arguments)) as copies:
                out, structure = tree.flatten(run(lambda: hooked(f)(*args, **kwargs)))
                out = list(map(scalar_result, out))
            if containers and (changed := containers.changed()):
                raise container_error(f, self._arguments, changed[-1])
            self._written.update(copies.written)
            out += [leaves[i] for i in self._targets or ()]
            return _Chunk(
                trace.size, *trace.split([strip_ended(as_value(x)) if holds_tracer(x) else x for x in out]), structure
            )

    def _member(self, i: int, trace: BatchTrace, part: Array) -> Tracer:
        """A mapped argument, with the strides that a loop over the original would see."""
        member = trace.wrap(part)
        leaf, axis = self.leaves[i], self._axes[i]
        if member.shape and isinstance(leaf, np.ndarray) and (axis or layout_of(leaf)):
            strides = strides_of(leaf)
            member._layout = strides if strides is UNKNOWN else strides[:axis] + strides[axis + 1 :]
        return member

    def _scanned(self, f: Callable[..., Any], n: int, size: int) -> _Chunk:
        """The first `n` chunks as one loop, so that a compiled program does not grow with the batch."""
        chunks: list[_Chunk] = []

        def step(_: None, parts: dict[int, Array]) -> tuple[None, list[Any]]:
            chunks.append(self._run(f, parts, size))
            return None, chunks[0].values

        _, stacked = plain_scan(
            step, None, {i: x[: n * size].reshape(n, size, *x.shape[1:]) for i, x in self.batches.items()}
        )
        values = [
            x.reshape(n * size, *x.shape[2:]) if mapped else x[0] if is_number(x) else x
            for x, mapped in zip(stacked, chunks[0].mapped, strict=True)
        ]
        return chunks[0]._replace(size=n * size, values=values)

    def chunks(self, f: Callable[..., Any], size: int | None) -> list[_Chunk]:
        """Run `f` on the whole batch, at most `size` members at a time."""
        if size is None or size >= self.size:
            return [self._run(f, self.batches, self.size)]
        whole = self.size // size
        chunks = [self._scanned(f, whole, size)] if staging_scope.get() is not None and whole > 1 else []
        for start in range(whole * size if chunks else 0, self.size, size):
            parts = {i: x[start : start + size] for i, x in self.batches.items()}
            chunks.append(self._run(f, parts, min(size, self.size - start)))
        return chunks

    def write_back(self, chunks: list[_Chunk]) -> None:
        """Copy the written members to the caller's arrays, if the function asked for that with `in_place=True`."""
        first = chunks[0].structure.n_leaves
        written = [(k, i) for k, i in enumerate(self._targets or (), first) if i in self._written]
        for _, i in written:
            if not is_array(self.leaves[i]) or not self.leaves[i].flags.writeable:
                raise MutationError(f"in_place=True cannot write to {self._name(i)}. Pass a writable ndarray")
        for k, i in written:
            self.leaves[i][...] = _joined(chunks, k, self._axes[i])


def _reassembled(chunks: list[_Chunk], order: np.ndarray) -> _Chunk:
    """The results of the groups into which a batch was split, as those of the batch."""
    first, values = chunks[0], []
    for i, x in enumerate(first.values):
        found = [chunk.values[i] if chunk.structure == first.structure else None for chunk in chunks]
        if not all(map(is_number, found)) and all(y is x or (type(y) is str and y == x) for y in found):
            values.append(x)
            continue
        parts = [with_batch_axis(as_value(y), c.size, c.mapped[i]) for y, c in zip(found, chunks) if is_number(y)]
        if len(parts) < len(chunks) or len({part.shape[1:] for part in parts}) > 1:
            raise NoValueError("under vmap, the members of the batch give results of different shapes. Pad them")
        values.append(np.concatenate(parts)[order])
    return _Chunk(len(order), values, tuple(map(is_number, values)), first.structure)


def _joined(chunks: list[_Chunk], i: int, axis: int | None) -> Any:
    """Leaf `i` of the result, with the whole batch along `axis`."""

    def name() -> str:
        return "result" + chunks[0].structure.paths()[i]

    first = chunks[0].values[i]
    if axis is None or isinstance(first, str):
        if chunks[0].mapped[i]:
            raise ArgumentError(f"out_axes is None for {name()}, but it differs across the batch; give an axis")
        return as_result(as_value(first)) if is_number(first) else first
    parts = [with_batch_axis(as_value(c.values[i]), c.size, c.mapped[i]) for c in chunks]
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return as_result(moved(whole, 0, _checked_axis(axis, whole.ndim, name, "change out_axes")))


def vmap(
    f: Callable[P, Any], in_axes: Any = 0, out_axes: Any = 0, *, chunk_size: int | None = None
) -> Callable[P, Any]:
    """Map `f` over an axis of its arguments, with array operations in place of a loop.

    `in_axes` and `out_axes` give the axis, or `None`, for each argument and result, as pytrees that may stop short of
    the leaves. Keyword arguments are mapped over axis 0. With `chunk_size`, only that many are computed at once.

    >>> fad.vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
    array([21., 43.])
    """
    if chunk_size is not None and not (isinstance(chunk_size, int | np.integer) and chunk_size > 0):
        raise ArgumentError(f"chunk_size must be a positive int or None, but is {chunk_size}")

    @result_of(vmap, f, in_axes=in_axes, out_axes=out_axes, chunk_size=chunk_size)
    def mapped_function(*args: Any, **kwargs: Any) -> Any:
        call = _Call(args, kwargs, in_axes, wants_writes(f))
        chunks = call.chunks(f, chunk_size)
        structure = chunks[0].structure
        axes = _axis_of_each_leaf(out_axes, structure, "out_axes")
        out = tree.unflatten(structure, [_joined(chunks, i, axis) for i, axis in enumerate(axes)])
        call.write_back(chunks)
        return out

    return mapped_function
