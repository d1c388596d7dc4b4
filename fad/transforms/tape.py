"""The tape: equations with just the values that their derivatives read, walked either way without recursion."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fad.core import nans
from fad.core.errors import ArgumentError
from fad.core.ownership import Snapshots, is_sole_holder
from fad.core.program import Type, type_of
from fad.core.tracing import Array, Tracer, bind, live
from fad.core.values import as_value, is_inexact
from fad.primitives.elementwise import NO_PARAMS, add
from fad.primitives.rules import Cell, Deferred, Flags, Operation, zeros
from fad.primitives.scaling import LARGE
from fad.primitives.writes import Write
from fad.transforms.forward import DerivativeTrace

# (primitive, its operands' slots or None, which of those have one, kept operands, kept result, params, the results'
# slots, the user's line under debug_nans). A plain tuple, since one is made for every operation.
Entry = tuple[Any, list[Any], Flags, list[Any], Any, Mapping[str, Any], Any, str | None]


@functools.lru_cache(maxsize=1024)
def _needs(primitive: Operation, wanted: Flags) -> tuple[list[int], list[int], bool]:
    """The positions of the operands that the derivative reads and of those that it does not; and if it reads `out`."""
    reads, reads_out = primitive.needs(wanted)
    return [i for i, read in enumerate(reads) if read], [i for i, read in enumerate(reads) if not read], reads_out


class Tape(DerivativeTrace):
    """A tracer's tag is its slot: the number under which the walks keep its tangent or cotangent."""

    def __init__(self, name: str, snapshots: Snapshots | None = None) -> None:
        super().__init__(name)
        self.entries: list[Entry] = []
        self.types: list[Any] = []  # of each slot
        self._snapshots = snapshots or Snapshots()

    def new_variable(self, value: Array) -> Tracer:
        self.types.append(type_of(value))
        return Tracer(self, value, len(self.types) - 1, value.shape, value.dtype)

    def process(self, primitive: Any, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        # Reverse mode spends its overhead here, so `split`, `type_of` and `new_variable` are written out.
        values, slots, flags = [], [], []
        for x in args:
            slot = None
            if type(x) is Tracer and x.owner is self:
                x, slot = x.value, x.tag
            values.append(x)
            slots.append(slot)
            flags.append(slot is not None)
        if not primitive.differentiable or True not in flags:
            return self.constant(primitive, values, params)
        wanted, types = tuple(flags), self.types
        read, unread, reads_out = _needs(primitive, wanted)
        for i in read:
            if values[i] is args[i]:  # this trace's own values never change, but any other may
                values[i] = self._snapshots.take(values[i])
        if primitive.multiple:
            result, made, out = self._several(primitive, values, wanted, params, reads_out)
        else:
            out = self._one(primitive, values, params)
            shape, dtype, made = out.shape, out.dtype, len(types)
            if dtype.kind not in "fc":
                return out
            result = Tracer(self, out, made, shape, dtype)
            types.append(tuple.__new__(Type, (shape, dtype)))
            out = out if reads_out else types[made]
        for i in unread:
            if (slot := slots[i]) is not None:
                values[i] = types[slot]
            elif values[i].shape:
                values[i] = type_of(values[i])
        origin = nans.origin() if nans.watching.get() else None
        self.entries.append((primitive.recorded_as, slots, wanted, values, out, params, made, origin))
        return result

    def _several(
        self, primitive: Any, values: list[Array], wanted: Flags, params: Mapping[str, Any], reads_out: bool
    ) -> tuple[Any, Any, Any]:
        """The results, their slots, and what the derivative gets as `out`."""
        outs, out = primitive.record(values.copy(), wanted, params)
        active = primitive.active(wanted, params) or [True] * len(outs)
        results = [
            self.new_variable(x) if is_active and is_inexact(x) else self.wrap(x, None)
            for x, is_active in zip(outs, active, strict=True)
        ]
        return results, self.split(results)[1], out if reads_out else [type_of(x) for x in outs]

    _one = staticmethod(bind)

    def largest_size(self) -> int:
        """The number of elements in the largest array that a walk will make."""
        arrays = (x for entry in self.entries for x in (*entry[3], entry[4]))
        return max((math.prod(getattr(x, "shape", ())) for x in arrays), default=0)

    @np.errstate(all="ignore")
    def backward(self, seeds: Sequence[tuple[int | None, Array]], n_inputs: int, *, once: bool) -> list[Array]:
        """The cotangents of the first slots, from those of others. Walking `once` frees the tape as it goes."""
        totals: list[Array] = [None] * len(self.types)
        entries = self.entries if once else list(self.entries)
        for slot, g in seeds:
            if slot is not None and g is not None:
                _accumulate(totals, slot, g)
        while entries:
            entry = entries.pop()
            if entry[-1] is None:
                _pull(entry, totals)
            else:
                with nans.attributed_to(f"{entry[-1]}\n  in the derivative of {entry[0].name}"):
                    _pull(entry, totals)
        return totals[:n_inputs]

    def forward(self, tangents: Sequence[Array], wanted: Sequence[int | None]) -> list[Array]:
        """The tangents of the `wanted` slots, from those of the first slots."""
        last_use = {slot: n for n, entry in enumerate(self.entries) for slot in entry[1]} | dict.fromkeys(wanted, -1)
        known: dict[int | None, Array] = dict(enumerate(tangents))
        with np.errstate(all="ignore"):
            for number, (primitive, slots, _, kept, out, params, made, _) in enumerate(self.entries):
                given = [known.get(slot) for slot in slots]
                for slot in slots:
                    if last_use[slot] == number:
                        known.pop(slot, None)
                if all(t is None for t in given) or not (primitive.multiple or made in last_use):
                    continue
                if primitive.multiple:
                    known.update(zip(made, primitive.jvp(given, out, kept, params), strict=True))
                    known.pop(None, None)
                elif isinstance(primitive, Write) and given[0] is not None:  # in place, if this was its last use
                    new = zeros(kept[1]) if given[1] is None else given[1]
                    known[made] = primitive.onto(Cell(given.pop(0)), (new, *kept[2:]), params)
                else:
                    known[made] = primitive.jvp(given, out, kept, params)
        return [known.get(slot) for slot in wanted]


def _pull(entry: Entry, totals: list[Array]) -> None:
    primitive, slots, wanted, kept, out, params, made, _ = entry
    if primitive.multiple:
        g: Any = [None if slot is None else totals[slot] for slot in made]
        if all(part is None for part in g):
            return
        for slot in made:
            if slot is not None:
                totals[slot] = None
        if hasattr(primitive, "adds_to"):
            params = {**params, "totals": [_taken(totals, slot) for slot in slots[primitive.adds_to(params)]]}
    else:
        g, totals[made] = totals[made], None
        if g is None:
            return
    if primitive.vjp is None:
        cotangents = _transposed_jvp(primitive, g, wanted, out, kept, params)
    else:
        cotangents = primitive.vjp(g, wanted, out, kept, params)
    del g  # a deferred cotangent may now be its only holder
    for i, slot in enumerate(slots):
        if slot is not None and (cotangent := cotangents[i]) is not None:
            if totals[slot] is None and not isinstance(cotangent, Deferred):
                totals[slot] = cotangent
            else:
                _accumulate(totals, slot, cotangent)


def _taken(totals: list[Array], slot: int | None) -> Array:
    """A running total, for a loop or a branch to add to. A sparse cotangent in there would otherwise come out dense."""
    if slot is None:
        return None
    total, totals[slot] = totals[slot], None
    return total


def _accumulate(totals: list[Array], slot: int, g: Any) -> None:
    if isinstance(g, Deferred):
        total, totals[slot] = Cell(totals[slot]), None
        totals[slot] = g.added_to(total)
    elif totals[slot] is None:
        totals[slot] = g
    elif type(g) is type(totals[slot]) is np.ndarray and g.size > LARGE:
        total, totals[slot] = Cell(totals[slot]), None
        totals[slot] = np.add(total.value, g, out=total.value if is_sole_holder(total, "value") else None)
    else:
        totals[slot] = bind(add, (totals[slot], g), NO_PARAMS)


class LinearTape(Tape):
    """For a linear function, whose derivative is itself. It is recorded at zero, where there is nothing to compute."""

    def process(self, primitive: Any, args: Sequence[Array], params: Mapping[str, Any]) -> Any:
        wanted = tuple([slot is not None for slot in self.split(args)[1]])
        if True in wanted and not primitive.multiple:
            read, _, reads_out = _needs(primitive, wanted) if primitive.differentiable else ([], [], True)
            if reads_out or any(wanted[i] for i in read):
                raise self.refuse(
                    ArgumentError(
                        f"{self.name} needs a linear function, but this one applies {primitive.name} to its input. "
                        "For the transposed derivative of any function, use fad.vjp"
                    )
                )
        return super().process(primitive, args, params)

    @staticmethod
    def _one(primitive: Any, values: Sequence[Array], params: Mapping[str, Any]) -> Array:  # type: ignore[override]
        return zeros(primitive.abstract(*map(type_of, values), **params))


def pull_back(
    f: Callable[..., Sequence[Array]], values: Sequence[Array], cotangents: Sequence[Array], tape: Tape
) -> list[Array]:
    """The cotangents of the arguments of `f`, a function from arrays to a list of arrays. `None` is zero."""
    with tape:
        out = f(*[tape.new_variable(x) for x in values])
        slots = tape.split([None if x is None else live(as_value(x)) for x in out])[1]
        del out
    return tape.backward(list(zip(slots, cotangents, strict=True)), len(values), once=True)


def transposed(f: Callable[..., Sequence[Array]], types: Sequence[Type], gs: Sequence[Array], name: str) -> list[Array]:
    """Apply the transpose of a linear function of arrays of these types."""
    return pull_back(f, [zeros(t) for t in types], gs, LinearTape(name))


def spread(flags: Sequence[bool], values: Sequence[Any], others: Sequence[Any] | None = None) -> list[Any]:
    """A list with `values` where `flags` is true, and elsewhere `None` or what `others` has there."""
    supply = iter(values)
    return [next(supply) if flag else None if others is None else others[i] for i, flag in enumerate(flags)]


def _transposed_jvp(
    primitive: Any, g: Any, wanted: Flags, out: Any, kept: list[Any], params: Mapping[str, Any]
) -> list[Array]:
    def linear(*tangents: Array) -> Sequence[Array]:
        result = primitive.jvp(spread(wanted, tangents), out, kept, params)
        return result if primitive.multiple else [result]

    types = [type_of(x) for x, want in zip(kept, wanted, strict=True) if want]
    gs = g if primitive.multiple else [g]
    return spread(wanted, transposed(linear, types, gs, f"reverse mode through the rule of {primitive.name}"))
