"""Lists in staged loops: one that a traced integer indexes, and one that the loop appends to or stores into.

A list of the second kind is replaced by a `Buffer`, which is arrays and a length, so that the loop can carry it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fad.array.checked import strong
from fad.array.layout import UNKNOWN
from fad.array.operands import converted, operand
from fad.array.rows import rows_of
from fad.capture.runtime import hooks
from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.ir import Type
from fad.core.tracing import ARRAY, WEAK, Tracer, as_tracer, strip_constant
from fad.core.values import PYTHON_SCALARS, is_number, kind_of
from fad.primitives.checks import check_that
from fad.primitives.gather import gather
from fad.primitives.movement import concatenate
from fad.primitives.rules import zeros
from fad.transforms.regions.images import Camera, Image, Template
from fad.transforms.regions.obstacles import Mismatch, Obstacle
from fad.transforms.regions.places import Contents, Item, Place, Storage
from fad.transforms.regions.ragged import Extent, Ragged
from fad.transforms.regions.runs import RegionTrace
from fad.transforms.regions.slicing import as_int64
from fad.transforms.regions.stager import Stager

_FEWEST_ARRAYS = 20  # in a list, for a loop over it to be worth the copy that stacks them
_MOST_BYTES = 1 << 30


class Widen(Obstacle):
    """A list needs a buffer, or a wider one. The `loop` that owns it tries again."""

    def __init__(self, loop: Any, items: list[Any], sample: Image, *, appends: bool) -> None:
        super().__init__("it changes a list")
        self.loop, self.items, self.sample = loop, items, sample
        inner = loop.stager.loops[loop.stager.loops.index(loop) :]
        self.room = math.prod([carry.trips.bound or 1 for carry in inner]) * appends
        """A first guess at how many items the loop appends."""


def _varying(image: Image) -> Image:
    """The image, with a slot for each of its numbers."""
    image.is_fixed = image.is_fixed and image.form is None and image.parts is None
    for part in (image.parts or {}).values():
        _varying(part)
    return image


def _form_key(x: Any) -> Any:
    return (x.shape, x.dtype, kind_of(x), hasattr(x, "_is_int")) if type(x) in (Tracer, np.ndarray) else type(x)


def _columns(stager: Stager, items: Sequence[Any], samples: list[Image]) -> tuple[list[Image], Template, list[Array]]:
    """Images that show the forms of the items and samples, their template, and for each slot the items' values."""
    kinds = set(map(type, items))
    are_numbers = kinds <= {float, np.float64, Tracer} or all(map(is_number, items))
    shown = items[:1] if len(kinds) == 1 and kinds <= PYTHON_SCALARS else items
    shown = list({_form_key(x): x for x in shown}.values()) if are_numbers else items
    if int in kinds and len(kinds) > 1 and are_numbers:  # a float may not hold it
        shown = [*shown, max([x for x in items if type(x) is int], key=abs)]
    images = [_varying(Camera(stager, np.inf).image(x)) for x in shown] + samples
    try:
        template = Template(stager, images, "an item of a list")
    except Mismatch as mismatch:
        raise Obstacle(mismatch.reason) from None
    columns = [list(items) if are_numbers else list(map(slot.value, range(len(items)))) for slot in template.slots]
    empty = [zeros(Type((0, *slot.form.type.shape), slot.form.type.dtype)) for slot in template.slots]
    return images, template, [converted(operand(x), e.dtype) if x else e for x, e in zip(columns, empty, strict=True)]


def _arrays_in(stager: Stager, items: Sequence[Any]) -> list[Any]:
    """The storages of the arrays among the items, and in their tuples."""
    found: dict[int, Any] = {}
    for x in items:
        if type(x) in (Tracer, np.ndarray) and kind_of(x) is ARRAY:
            found |= {id(source): source for source in stager.aliases.sources(x)}
        elif isinstance(x, tuple) or hasattr(x, "__dataclass_fields__"):
            found |= {
                id(source): source for source in _arrays_in(stager, x if isinstance(x, tuple) else vars(x).values())
            }
    return list(found.values())


@contextlib.contextmanager
def _outside_loops(items: Sequence[Any]) -> Iterator[None]:
    """Record in the outermost region that has all the items, so that they are not stacked in every iteration."""
    newest = max([x._owner.serial if type(x) is Tracer else 0 if is_number(x) else np.inf for x in items], default=0)
    scope = staging_scope.get()
    while isinstance(scope, RegionTrace) and scope.counter is not None and newest < scope.serial:
        if any(type(x) is Tracer and x._view is not None and x._view.root._owner.serial > newest for x in items):
            break
        scope = scope.outer_staging
    token = staging_scope.set(scope)
    try:
        yield
    finally:
        staging_scope.reset(token)


def item_at(stager: Stager, items: Sequence[Any], index: Any) -> Any:
    """`items[index]` for a traced index."""
    if not items:
        raise IndexError("list index out of range")
    hooks.opening(items, 2)
    with _outside_loops(items):
        _, template, columns = _columns(stager, items, [])
    has_arrays = any(slot.form.kind is ARRAY for slot in template.slots)
    if has_arrays and len(items) < _FEWEST_ARRAYS:
        raise Obstacle("it indexes a short list of arrays")
    index = as_int64(index)
    if not columns:
        check_that((index >= -len(items)) & (index < len(items)), "list index out of range", IndexError)
    values = [slot.standing_for(gather(x, index, axes=(0,))) for slot, x in zip(template.slots, columns, strict=True)]
    sources = _arrays_in(stager, items) if has_arrays else []
    for x in values:
        if kind_of(x) is ARRAY:
            stager.aliases.link(x, sources)
    return template.filled(iter(values))


def _extended(x: Array, spare: Type) -> Array:
    """`x` with zeros after it. Plain numbers stay plain, so that a loop can append more of them without tracing."""
    if not x.shape[0] or not spare.shape[0]:
        return zeros(spare) if spare.shape[0] else x
    if type(plain := strip_constant(x)) is not Tracer:
        return np.concatenate([plain, np.zeros(*spare)])
    return concatenate(x, zeros(spare), axis=0)


class Buffer:
    """Stands for the list `items` in a staged loop. The `samples` are like the values that the loop puts in."""

    def __init__(self, stager: Stager, loop: Any, items: list[Any], samples: list[Image], room: int) -> None:
        self._stager, self.loop, self.items, self.room = stager, loop, items, room
        self._images, self._template, columns = _columns(stager, items, samples)
        self._arrays: list[Tracer] = []
        for x in columns:
            spare = Type((room, *x.shape[1:]), x.dtype)
            if spare.size * x.dtype.itemsize > _MOST_BYTES:
                raise Obstacle("it may append more to a list than there is room for")
            self._arrays.append(as_tracer(_extended(x, spare)))
        for slot, array in zip(self._template.slots, self._arrays, strict=True):
            array._layout = slot.form.layout and UNKNOWN
        self.item_bytes = sum(math.prod(x.shape[1:]) * x.dtype.itemsize for x in columns)
        self._state = {"length": len(items)}
        stager.created(self._state)
        self.length = Item(Contents(self._state, stager.born(self._state)), "length")
        self._is_read = self._is_stored_to = False

    def places(self) -> list[Place]:
        return [*map(Storage, self._arrays), *[self.length] * bool(self.room)]

    def _position(self, index: Any) -> Any:
        index, length = as_int64(index), as_int64(self.length.get())
        check_that((index >= -length) & (index < length), "list index out of range", IndexError)
        if type(index) is not Tracer:
            return index + length if index < 0 else index
        return np.where(index < 0, index + length, index)[()]

    def _put(self, position: Any, value: Any) -> None:
        image, containers = sample_of(self._stager, value)
        template = Template(self._stager, [*self._images, image], "an item of a list")
        if template.signature() != self._template.signature():
            raise Widen(self.loop, self.items, image, appends=False)
        self._stager.sealed |= {id(x): x for x in containers}
        for slot, array in zip(template.slots, self._arrays, strict=True):
            array[position] = slot.value(-1)
            self._stager.aliases.freeze(slot.images[-1].sources)  # type: ignore[union-attr]

    def append(self, value: Any) -> None:
        if not self.room:
            raise Widen(self.loop, self.items, sample_of(self._stager, value)[0], appends=True)
        length = self.length.get()
        self._put(length, value)
        self._stager.set(self.length, length + 1 if type(length) is int else _weak(strong(length) + 1))
        self._stager.runs[-1].count({id(self.items): (1, 1)})

    def set(self, index: Any, value: Any) -> None:
        self._is_read = self._is_stored_to = True
        self._put(self._position(index), value)

    def get(self, index: Any) -> Any:
        self._is_read, position, stager = True, self._position(index), self._stager
        slots = zip(self._template.slots, self._arrays, strict=True)
        values = [slot.standing_for(gather(array, position, axes=(0,))) for slot, array in slots]
        stager.aliases.freeze([x for x in values if kind_of(x) is ARRAY] + _arrays_in(stager, self.items))
        if sample_of(stager, item := self._template.filled(iter(values)))[1]:
            raise Obstacle("it reads a container from a list that it changes")
        return item

    def rows(self, length: int) -> list[Any]:
        """The list's new items, or all of them if the loop stores into it. No operation is recorded for each."""
        start, columns = 0 if self._is_stored_to else len(self.items), []
        for slot, array in zip(self._template.slots, self._arrays, strict=True):
            form, value = slot.form, strip_constant(array)
            if type(value) is not Tracer and form.kind is not ARRAY:
                columns.append([slot.standing_for(x) for x in value[start:length]])
                continue
            columns.append(rows_of(array, range(start, length), form.kind))
            for row in columns[-1] if form.may_be_int else ():
                row._is_int = slot.standing_for(zeros(form.type))._is_int
        if self._template.slot is not None:
            return columns[0]
        return [self._template.filled(iter([x[k] for x in columns])) for k in range(length - start)]

    def can_pad(self) -> bool:
        return self._template.slot is not None and self._template.slot.form.kind is not ARRAY

    def padded(self) -> tuple[Ragged, bool]:
        """All the items as one array, and whether they are Python's numbers."""
        self._is_read = True
        (array,), (slot,) = self._arrays, self._template.slots
        return Ragged(array, [Extent(array.size, as_int64(self.length.get()))]), slot.form.kind is WEAK

    def finish(self, rows: list[Any]) -> None:
        stager = self._stager
        stager.has_rows = True
        stager.aliases.freeze(self._arrays + (_arrays_in(stager, self.items) if self._is_read else []))
        if self._is_read:
            hooks.opening(self.items, 2)
        if self._is_stored_to:
            hooks.target(self.items)[:] = rows
        else:
            hooks.resolve(self.items.extend)(rows)


def _weak(x: Tracer) -> Tracer:
    x._kind = WEAK
    return x


def sample_of(stager: Stager, value: Any) -> tuple[Image, list[Any]]:
    """The image of a value that goes into a list, and the mutable containers in it."""
    camera = Camera(stager, stager.loops[-1].started)
    return _varying(camera.image(value)), camera.containers


def buffer_for(stager: Stager, items: list[Any], value: Any, *, appends: bool) -> Buffer | None:
    """The buffer of a list that is about to get `value`. `None` if no staged loop is younger than the list."""
    if (buffer := stager.buffers.get(id(items))) is not None:
        return buffer
    for loop in stager.loops:
        if stager.born(items) < loop.started:
            raise Widen(loop, items, sample_of(stager, value)[0], appends=appends)
    return None
