"""The rows of a traced array as a list, at no cost until one of them is used. A staged loop fills a list this way."""

from __future__ import annotations

from typing import Any

from typing_extensions import override

from fad.array.layout import Strides
from fad.array.views import View, read_window, write_window
from fad.core.arrays import Array
from fad.core.tracing import Kind, Tracer
from fad.primitives.movement import Shape
from fad.primitives.windows import Window
from fad.process.collector import collector_paused


class _Row(View):
    """Cheaper to make than a `WindowView`. It may be a scalar, which is safe as long as its array never changes."""

    row: int
    seen, writable = -1, True

    def __init__(self, array: Tracer, row: int) -> None:
        self._parent = self._root = array
        self._parent_shape, self.row = array._shape, row

    def _window(self) -> Window:
        return (self.row, *map(range, self._parent_shape[1:]))

    def read(self, parent: Any) -> Array:  # type: ignore[override]
        return read_window(parent, self._window())

    @override
    def write(self, new: Array) -> None:
        write_window(self.parent, self._window(), new)

    @override
    def strides_from(self, parent: Shape) -> Strides:
        return parent[1:]


def rows_of(array: Tracer, numbers: range, kind: Kind) -> list[Tracer]:
    owner, shape, dtype, rows = array._owner, array.shape[1:], array.dtype, []
    with collector_paused():
        for number in numbers:
            row = Tracer(owner, None, None, shape, dtype)
            row._view, row._kind = _Row(array, number), kind
            rows.append(row)
    return rows


def is_row(x: Any) -> bool:
    return type(x) is Tracer and type(x._view) is _Row
