"""Writes to the arguments of a function that has a custom rule.

The function and its rules work on copies, and no rule gives the derivative of what they write. So the elements of the
caller's array become *stale*: using them is an error, while a temporary that nobody uses again does no harm.
Where a later use cannot be seen, as for a plain array or a container, the write is dropped with a warning.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.array.views import ReshapeView, check_writable, root_of
from fad.core import tree
from fad.core.arrays import Array
from fad.core.context import no_outer_writes_scope
from fad.core.errors import MutationError, warn
from fad.core.signature import split_numbers
from fad.core.tracing import Tracer, snapshot
from fad.primitives.windows import Window, as_slice
from fad.transforms.arguments import private_value
from fad.transforms.copies import Containers, name_of, overlap_error, was_written
from fad.transforms.overlap import elements_of, find_overlap, is_array

_REMEDY = "Write to a copy inside the function, and return it if it is needed"


class _Stale(ReshapeView):
    """Makes an array a view of its former self, which refuses any access to the elements in `mask`."""

    def __init__(self, former: Tracer) -> None:
        super().__init__(former, former.shape)
        self.mask, self.writer = np.zeros(former.shape, bool), ""

    @override
    def refresh(self, tracer: Tracer) -> None:
        if self.mask.any():
            raise MutationError(
                f"this array is used after {self.writer} wrote to it, and a custom rule does not cover a write to an "
                f"argument. {_REMEDY}"
            )
        super().refresh(tracer)

    @override
    def write(self, new: Array) -> None:
        super().write(new)
        self.mask[...] = False

    @override
    def locate(self, window: Window) -> Window | None:
        return None if self.mask[tuple([as_slice(e) if isinstance(e, range) else e for e in window])].any() else window

    @override
    def place(self, points: list[Any]) -> list[Any] | None:  # type: ignore[override]
        return None


def _stale_view(x: Tracer) -> _Stale | None:
    """The view that guards the storage of `x`, if a custom function has written to that."""
    root = root_of(x)
    while x is not root and x._view.parent is not root:
        x = x._view.parent
    return x._view if type(x._view) is _Stale else None


def _can_go_stale(x: Any) -> bool:
    """Whether `x` is traced, and no older than the `vmap` or loop body that is running."""
    if type(x) is not Tracer or (root := root_of(x))._view is not None:
        return False
    scope = no_outer_writes_scope.get()
    return scope is None or scope.ended or root._born >= scope.serial


def _warn_of_dropped(write: str) -> None:
    warn(
        f"{write}, but under a custom rule it gets a copy, so the caller does not see the change. {_REMEDY}. A "
        "workspace or a log that holds nothing traced can be listed in nondiff_argnums"
    )


def reuse_workspaces(writer: str, args: Sequence[Any]) -> None:
    """Let a function take again the arrays that it made stale. They have the values from before its writes."""
    for x in tree.leaves(args):
        if type(x) is Tracer and (stale := _stale_view(x)) and stale.writer == writer:
            elements = elements_of(x)
            if stale.mask.flat[elements].any():
                _warn_of_dropped(f"{writer} is given an array that it wrote to in an earlier call")
                stale.mask.flat[elements] = False


def _make_stale(x: Tracer, writer: str) -> None:
    root, elements = root_of(x), elements_of(x)
    if (stale := _stale_view(x)) is None:
        former = snapshot(root)
        for field in ("_born", "_version", "_layout", "_may_alias", "_read_only"):
            setattr(former, field, getattr(root, field))
        stale = root._view = _Stale(former)
        root._inner = root._tag = None
    stale.mask.flat[elements], stale.writer = True, writer
    stale.root._version += 1


class Findings:
    """What one call of a custom function, or of its rule, did to its copies of the arguments."""

    def __init__(self) -> None:
        self.written: dict[int, Any] = {}
        """The written copies, by their positions among the numbers in the arguments."""
        self.changed_container = False

    @contextlib.contextmanager
    def watching(self, args: Sequence[Any], order: Sequence[int] | None = None) -> Iterator[None]:
        """Note the writes to `args`. If they are rearranged, `order` gives the original position of each number."""
        arrays = [(i, x, private_value(x)) for i, x in enumerate(split_numbers(args)[0]) if is_array(x)]
        containers = Containers(args)
        yield
        self.written.update({order[i] if order else i: x for i, x, before in arrays if was_written(x, before)})
        self.changed_container |= bool(containers.changed())

    def apply(self, f: Any, name: str, args: tuple[Any, ...], *, are_constant: bool) -> None:
        """Give the caller's `args` the effect of the writes: their values if those `are_constant`, else staleness."""
        if self.changed_container:
            _warn_of_dropped(f"{name} changes a container among its arguments")
        if not self.written:
            return
        numbers, skeleton = split_numbers(args)
        static = dict(skeleton.static)
        leaves = [i for i in range(len(numbers) + len(static)) if i not in static]

        def argument(number: int) -> str:
            return name_of(f, (args, {}), leaves[number])

        if pair := find_overlap(numbers, self.written):
            raise overlap_error(f, "a custom rule", *map(argument, pair))
        for number, final in self.written.items():
            x = numbers[number]
            if not x.flags.writeable:  # the plain function could not have written to it, so only the rule did
                continue
            if are_constant:
                x[...] = final
            elif _can_go_stale(x):
                check_writable(root_of(x))
                _make_stale(x, name)
            else:
                _warn_of_dropped(f"{name} writes to its argument {argument(number)}")
