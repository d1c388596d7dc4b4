"""Predictive commoning: finds the elements that one iteration of a loop stores and one of the next few loads.

In `y[t] = a * y[t - 1]` each iteration would wait for its operand to come back from memory. A register can hold it.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

from fad.backends.loops.affine import Index, constant_of, counter, terms_of
from fad.backends.loops.nodes import INT
from fad.backends.loops.plan import Buffer, Op

_FARTHEST = 4  # iterations between a store and the load that it serves


class Recurrence(NamedTuple):
    """A window that slides along a buffer. Its elements are numbered by their distance from the sum of `terms`."""

    terms: tuple[tuple[int, int], ...]
    """Each is the position of a load in the body, and the factor of its value."""
    stride: int
    """How far that sum moves in an iteration."""
    elements: dict[int, int]
    """For the position of each access that moves with the window, its element."""
    carried: list[int]
    """The elements that an iteration gets from the one before. All lie between elements that it accesses."""


def recurrences_of(body: list[Op]) -> dict[Buffer, Recurrence]:
    """The recurrences of a loop whose whole body is this straight-line code."""
    writes: dict[Buffer, list[int]] = {}
    for number, op in enumerate(body):
        if op.buffer is not None and op.name != "load":
            writes.setdefault(op.buffer, []).append(number)
    forms = _affine_forms(body)
    found = {buffer: _recurrence(body, buffer, forms, writes) for buffer in writes if buffer.dtype.kind == "f"}
    return {buffer: recurrence for buffer, recurrence in found.items() if recurrence is not None}


def _affine_forms(body: list[Op]) -> dict[int, Index]:
    """The integers that are affine in loads from fixed places. The position of such a load serves as its axis."""
    forms: dict[int, Index] = {}
    for number, op in enumerate(body):
        if op.dtype != INT or not all(arg in forms for arg in op.args):
            continue
        args = [forms[arg] for arg in op.args]
        if op.name == "load" and not args:
            forms[number] = counter(number)
        elif op.name == "constant":
            forms[number] = int.from_bytes(op.detail, sys.byteorder, signed=True)
        elif op.name in ("add", "subtract"):
            forms[number] = args[0] + args[1] * (1 if op.name == "add" else -1)
        elif op.name == "multiply" and not (terms_of(args[0]) and terms_of(args[1])):
            factor, other = sorted(args, key=terms_of)
            forms[number] = other * constant_of(factor)
    return forms


def _step(body: list[Op], load: int, forms: dict[int, Index], writes: dict[Buffer, list[int]]) -> int | None:
    """What each iteration adds to the value of a load, if that is a constant and the load sees the old value."""
    buffer, offset = body[load].buffer, body[load].offset
    assert buffer is not None
    stores = [n for n in writes.get(buffer, ()) if body[n].position is not None or body[n].offset == offset]
    if not stores:
        return 0
    store = body[stores[0]]
    if len(stores) > 1 or stores[0] < load or store.name != "store" or store.position is not None:
        return None
    new = forms.get(store.args[0], 0)
    return constant_of(new) if terms_of(new) == ((load, 1),) else None


def _recurrence(
    body: list[Op], buffer: Buffer, forms: dict[int, Index], writes: dict[Buffer, list[int]]
) -> Recurrence | None:
    """All the writes must move together, so that it is known which elements they hit. Other loads read memory."""
    places = {
        n: forms[op.position] + op.offset for n, op in enumerate(body) if op.buffer is buffer and op.position in forms
    }
    terms = terms_of(places.get(writes[buffer][0], 0))
    elements = {number: constant_of(place) for number, place in places.items() if terms_of(place) == terms}
    steps = [_step(body, load, forms, writes) for load, _ in terms]
    if None in steps or not elements.keys() >= set(writes[buffer]):
        return None
    stride = sum(factor * (step or 0) for (_, factor), step in zip(terms, steps))
    written = {elements[number] for number in writes[buffer]}
    carried: set[int] = set()
    for element in [element for number, element in elements.items() if stride and body[number].name != "store"]:
        ago = next((k for k in range(1, _FARTHEST + 1) if element + k * stride in written), 0)
        carried.update(element + k * stride for k in range(ago))
    return Recurrence(terms, stride, elements, sorted(carried)) if carried else None
