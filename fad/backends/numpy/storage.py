"""The source being written, and where its values live.

A 0-d value is a NumPy scalar. A small array is allocated by NumPy, is never written again, and is never a view of a
large one. A large array lives in a `Buffer`, which is overwritten as soon as no live value can see it. Buffers are
slots of an arena that is kept between calls. The function's `workspace` is the list of its views of that arena.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fad.backends.arenas import ALIGNMENT
from fad.core.ir import Type

_SMALL_BYTES = 4096


def is_large(type: Type) -> bool:
    return type.size * type.dtype.itemsize > _SMALL_BYTES


@dataclass(eq=False)
class Buffer:
    """C-ordered memory that the generated function may write."""

    slot: int
    line: int  # of the statement that names it, which `Source.finish` completes
    type: Type
    holders: dict[Value, None] = field(default_factory=dict)  # the live values that can see it
    pins: int = 0  # the loops and branches that will leave a result in it


@dataclass(eq=False)
class Value:
    """A variable of the generated function."""

    name: str
    type: Type
    buffer: Buffer | None = None
    is_whole: bool = False  # whether it covers all of its buffer, in C order
    is_spent: bool = False  # whether the statement being written is its last use

    def __str__(self) -> str:
        return self.name

    @property
    def can_overwrite(self) -> bool:
        return self.is_spent and self.is_whole and self.buffer is not None and len(self.buffer.holders) == 1


class Source:
    """The lines of the function, and the objects that they name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"empty": np.empty}
        self.depth = 1
        self._known: dict[int, str] = {}
        self._free_names: list[str] = []
        self._name_count = 0
        self._slot_bytes: list[int] = []
        self._free_slots: defaultdict[int, list[int]] = defaultdict(list)
        self._buffers: list[Buffer] = []

    def write(self, statement: str) -> None:
        self.lines.append(" " * self.depth + statement)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.write(header)
        self.depth += 1
        self.write("pass")
        yield
        self.depth -= 1

    def refer(self, item: object) -> str:
        """A global name for any object."""
        if id(item) not in self._known:
            self._known[id(item)] = name = f"g{len(self._known)}"
            self.namespace[name] = item
        return self._known[id(item)]

    def variable(self, type: Type, buffer: Buffer | None = None, *, is_whole: bool = False) -> Value:
        """A value with a local name that is not yet assigned."""
        if not self._free_names:
            self._free_names.append(f"v{self._name_count}")
            self._name_count += 1
        value = Value(self._free_names.pop(), type, buffer, is_whole)
        if buffer is not None:
            buffer.holders[value] = None
        return value

    def assign(self, type: Type, expression: str, buffer: Buffer | None = None, *, is_whole: bool = False) -> Value:
        value = self.variable(type, buffer, is_whole=is_whole)
        self.write(f"{value} = {expression}")
        return value

    def alias(self, x: Value) -> Value:
        return self.assign(x.type, x.name, x.buffer, is_whole=x.is_whole)

    def borrow(self, x: Value) -> Value:
        """A read-only name for x, for code that ends before x is released."""
        return self.assign(x.type, x.name)

    def view(self, type: Type, expression: str, base: Value, *, is_whole: bool = False) -> Value:
        """The value of an expression that may share memory with `base`."""
        if is_large(type):
            return self.assign(type, expression, base.buffer, is_whole=is_whole and base.is_whole)
        return self.assign(type, f"{expression}.copy()" if type.shape and is_large(base.type) else expression)

    def allocate(self, type: Type) -> Value:
        """An array for the caller to fill."""
        if not is_large(type):
            return self.assign(type, self._empty(type))
        # Sizes are rounded up so that slots are reused. In the end a slot takes only as much as its largest buffer.
        size = 1 << (type.size * type.dtype.itemsize - 1).bit_length()
        if not self._free_slots[size]:
            self._free_slots[size].append(len(self._slot_bytes))
            self._slot_bytes.append(size)
        buffer = Buffer(self._free_slots[size].pop(), len(self.lines), type)
        self._buffers.append(buffer)
        return self.assign(type, "", buffer, is_whole=True)

    def _empty(self, type: Type) -> str:
        return f"empty({type.shape}, {self.refer(type.dtype)})"

    def copy(self, x: Value) -> Value:
        if x.type.shape and not is_large(x.type):
            return self.assign(x.type, f"{x}.copy()")
        duplicate = self.allocate(x.type)
        self.write(f"{duplicate}[...] = {x}")
        return duplicate

    def writable(self, x: Value, others: Sequence[Value]) -> Value:
        """An array equal to x that can be updated without changing any live value, or any of `others`."""
        if x.is_spent and x.is_whole and x.buffer is not None and x not in others:
            views = [holder for holder in x.buffer.holders if holder is not x]
            if sum(view.type.size for view in views) < x.type.size:  # so an update costs no more than the reads did
                for view in views:
                    self.write(f"{view} = {view}.copy()")
                    del x.buffer.holders[view]
                    view.buffer = None
                return self.alias(x)
        return self.copy(x)

    def release(self, x: Value) -> None:
        """Mark x as dead, so that its name and perhaps its buffer can be reused."""
        self._free_names.append(x.name)
        if x.buffer is not None:
            del x.buffer.holders[x]
            if not x.buffer.holders and not x.buffer.pins:
                self._free_slots[self._slot_bytes[x.buffer.slot]].append(x.buffer.slot)
        elif is_large(x.type):
            self.write(f"del {x}")

    def finish(self, results: Sequence[Value]) -> WorkspacePlan:
        """Write the `return`, with results that share no memory, and assign memory to each buffer.

        A buffer that ends up as a result is allocated afresh on each call, which spares a copy out of the workspace.
        """
        expressions, fresh = [], set()
        for x in results:
            if x.buffer is not None and x.is_whole and x.buffer not in fresh:
                fresh.add(x.buffer)
                expressions.append(x.name)
            else:
                expressions.append(f"{x}.copy()" if x.type.shape else x.name)
        self.write(f"return [{', '.join(expressions)}]")
        views: dict[tuple[int, Type], int] = {}
        for buffer in self._buffers:
            if buffer in fresh:
                self.lines[buffer.line] += self._empty(buffer.type)
            else:
                self.lines[buffer.line] += f"workspace[{views.setdefault((buffer.slot, buffer.type), len(views))}]"
        return WorkspacePlan(list(views))


class WorkspacePlan:
    """Lays out slots in an arena of `nbytes`, given the slot and the type of each array of the workspace."""

    def __init__(self, views: Sequence[tuple[int, Type]]) -> None:
        sizes: dict[int, int] = {}
        for slot, type in views:
            sizes[slot] = max(sizes.get(slot, 0), type.size * type.dtype.itemsize)
        starts, self.nbytes = {}, 0
        for slot, size in sizes.items():
            starts[slot] = self.nbytes
            self.nbytes += -(-size // ALIGNMENT) * ALIGNMENT
        self._views = [(type, starts[slot]) for slot, type in views]

    def workspace(self, arena: np.ndarray) -> list[np.ndarray]:
        return [np.ndarray(*type, arena, start) for type, start in self._views]
