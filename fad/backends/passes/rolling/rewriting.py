"""Writes a program again, with a `scan` for each repeat.

What one turn hands to the next is a carry. A result that is read after the loop is stacked, so the backward loop of a
gradient gathers its rows from the stacks of the forward one. Constants and windows that vary come from tables.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.backends.passes.rolling.numbering import WINDOWED, Numbering
from fad.backends.passes.rolling.repeats import Finder, Repeat
from fad.core.ir import Atom, Equation, Literal, Program, Type, Var, bytes_of
from fad.core.primitive import PRIMITIVES
from fad.primitives.control import (
    ScanParams,
    scan_p,
)

_BYTES_AN_EQUATION = 4096  # the most that stacks and tables may take, for each equation that they save


def with_scans(program: Program) -> Program:
    outer, position = _Outer(program), 0
    for repeat in outer.finder:
        outer.copy(position, repeat.start)
        loop = _Loop(outer, repeat)
        position = loop.finish() if loop.is_affordable() else repeat.start
    outer.copy(position, len(program.equations))
    outputs = outer.finder.same_as[outer.numbering.reads[outer.numbering.first_read[-1] :]]
    return Program(program.inputs, outer.equations, [outer.atom(number) for number in outputs.tolist()])


class _Writer:
    def __init__(self) -> None:
        self.equations: list[Equation] = []

    def emit(self, name: str, *inputs: Atom, **params: Any) -> Var:
        primitive = PRIMITIVES[name]
        result = Var(primitive.abstract(*[a.type for a in inputs], **params))
        self.equations.append(Equation(primitive, inputs, (result,), params))
        return result


class _Outer(_Writer):
    """The program around the loops. A variable that became a row of a stack is sliced from it when it is first read."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.original = program.equations
        self.numbering = Numbering(program)
        self.finder = Finder(self.numbering)
        self.stacks: list[Var] = []
        self.row_of = np.zeros(len(self.numbering.atoms), np.int64)
        self.rows: dict[int, Var] = {}

    def atom(self, number: int) -> Atom:
        if self.finder.stack_of[number] < 0:
            return self.numbering.atoms[number]
        if number not in self.rows:
            stack = self.stacks[self.finder.stack_of[number]]
            index = int(self.row_of[number]), *map(range, stack.type.shape[1:])
            self.rows[number] = self.emit("slice", stack, index=index)
        return self.rows[number]

    def stacked(self, numbers: Sequence[int]) -> Atom:
        atoms: list[Any] = list(map(self.atom, numbers))
        if max(numbers) < 0:
            return Literal(np.array([literal.value for literal in atoms]))
        return self.emit("concatenate", *[self.emit("reshape", x, shape=(1, *x.type.shape)) for x in atoms], axis=0)

    def copy(self, start: int, stop: int) -> None:
        bounds = self.numbering.first_read[start : stop + 1]
        reads = iter(self.finder.same_as[self.numbering.reads[bounds[0] : bounds[-1]]].tolist())
        for primitive, inputs, outputs, params, _ in self.original[start:stop]:
            numbers = list(itertools.islice(reads, len(inputs)))
            operands = self._pieces(numbers, **params) if primitive.name == "concatenate" else map(self.atom, numbers)
            self.equations.append(Equation(primitive, tuple(operands), outputs, params))

    def _pieces(self, numbers: list[int], axis: int) -> list[Atom]:
        """The operands of a concatenation, with one for each series of rows of a stack."""
        pieces: list[Atom] = []
        for stack, group in itertools.groupby(numbers, self.finder.stack_of.__getitem__):
            series = list(group)
            if stack < 0 or len(series) == 1:
                pieces += map(self.atom, series)
                continue
            rows = self.emit("gather", self.stacks[stack], Literal(self.row_of[series]), axes=(0,))
            count, *shape = rows.type.shape
            rows = self.emit("transpose", rows, axes=(*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)))
            shape[axis] *= count
            pieces.append(self.emit("reshape", rows, shape=tuple(shape)))
        return pieces


class _Loop(_Writer):
    """The scan of one repeat. Its body assigns the variables of the first turn, and a `place` counts those."""

    def __init__(self, outer: _Outer, repeat: Repeat) -> None:
        super().__init__()
        self._outer, self._repeat, self._turns = outer, repeat, len(repeat.reads)
        numbering = outer.numbering
        first, following = numbering.first_result[[repeat.start, repeat.start + repeat.period]].tolist()
        self._results: list[Any] = numbering.atoms[first:following]
        self._numbers = first + np.arange(self._turns * len(self._results)).reshape(self._turns, -1)
        self._first = first
        self._consts: dict[Atom, Var] = {}
        self._carries: dict[int, Var] = {}  # by the number, relative to the turn's first, of what each holds
        self._varying: dict[tuple[int, ...], Var] = {}  # by the number of the operand in each turn
        self._tables: dict[tuple[int, ...], Var] = {}  # by the position in each turn
        self._invariant: set[int] = set()  # places whose values are those of the turn before the loop
        self._write_body()
        beyond = numbering.first_read[repeat.stop + repeat.margin * repeat.period]
        is_read_later = (numbering.last_read[self._numbers] >= beyond).any(axis=0)
        is_read_later[list(self._invariant)] = False
        self._stacked = np.flatnonzero(is_read_later).tolist()

    def _write_body(self) -> None:
        outer, repeat, column, place = self._outer, self._repeat, 0, 0
        unchanged = ((repeat.reads == repeat.reads[0]).all(axis=0) & repeat.as_before).tolist()
        offsets = (repeat.reads[0] - self._first).tolist()
        for position in range(repeat.start, repeat.start + repeat.period):
            equation = outer.original[position]
            columns, places = range(column, column + len(equation.inputs)), range(place, place + len(equation.outputs))
            column, place = columns.stop, places.stop
            starts = self._window_starts(position)
            fixed = all(unchanged[c] or offsets[c] in self._invariant for c in columns)
            if fixed and (starts == starts[0]).all() and not equation.has_effect:
                self._invariant.update(places)
            elif (starts == starts[-1])[1:].all():
                self.equations.append(equation._replace(inputs=tuple(map(self._operand, columns))))
            else:
                self._write_moving(equation, list(map(self._operand, columns)), starts[1:])

    def _operand(self, column: int) -> Atom:
        outer, numbers = self._outer, self._repeat.reads[:, column]
        number = int(numbers[0])
        if self._repeat.sliding[column]:
            return self._relative(number - self._first)
        if (numbers == number).all():
            return self._const(outer.atom(number))
        stack = outer.finder.stack_of[number]
        if stack >= 0 and (outer.finder.stack_of[numbers] == stack).all():
            return self.emit("gather", self._const(outer.stacks[stack]), self._entry(outer.row_of[numbers]), axes=(0,))
        return self._varying.setdefault(tuple(numbers.tolist()), Var(outer.numbering.atoms[number].type))

    def _const(self, atom: Atom) -> Atom:
        return atom if isinstance(atom, Literal) else self._consts.setdefault(atom, Var(atom.type))

    def _entry(self, table: np.ndarray) -> Var:
        """This turn's entry of a table of positions."""
        return self._tables.setdefault(tuple(table.tolist()), Var(Type((), table.dtype)))

    def _relative(self, offset: int) -> Atom:
        """The variable that was assigned `offset` after this turn's first. Each turn back takes one more carry."""
        if offset in self._invariant:
            return self._const(self._outer.atom(self._first - len(self._results) + offset))
        if offset >= 0:
            return self._results[offset]
        if offset not in self._carries:
            self._carries[offset] = Var(self._results[offset % len(self._results)].type)
            self._relative(offset + len(self._results))
        return self._carries[offset]

    def _window_starts(self, position: int) -> np.ndarray:
        """A row for the turn before the loop and for each of its own. The rows are empty if there is no window."""
        original, period = self._outer.original, self._repeat.period
        if original[position].primitive.name not in WINDOWED:
            return np.empty((1, 0))
        turns = original[position - period : self._repeat.stop : period]
        starts = [getattr(i, "start", i) for equation in turns for i in equation.params["index"]]
        return np.array(starts, np.int64).reshape(len(turns), -1)

    def _write_moving(self, equation: Equation, inputs: Sequence[Atom], starts: np.ndarray) -> None:
        """A read or write of a window that moves, as a gather or a scatter."""
        name, window = equation.primitive.name, equation.params["index"]
        if name == "embed":
            shape, dtype = equation.outputs[0].type
            inputs = [self.emit("broadcast", Literal(dtype.type(0)), shape=shape), *inputs]
        partial = [axis for axis, n in enumerate(inputs[0].type.shape) if window[axis] != range(n)]
        # The axes of the positions come first in a gather's result, so no whole axis may precede them.
        last_span = max((axis for axis in partial if isinstance(window[axis], range)), default=0)
        axes = sorted({*partial, *range(last_span)})
        indices: list[Atom] = []
        for axis in axes:
            table = starts[:, axis]
            index = self._entry(table) if (table != table[0]).any() else Literal(table[0])
            if isinstance(span := window[axis], range):
                later = sum(isinstance(window[other], range) for other in axes if other > axis)
                steps = span.step * np.arange(len(span), dtype=np.int64).reshape(-1, *[1] * later)
                index = self.emit("add", index, Literal(steps))
            indices.append(index)
        primitive = PRIMITIVES[WINDOWED[name]]
        self.equations.append(Equation(primitive, (*inputs, *indices), equation.outputs, {"axes": tuple(axes)}))

    def is_affordable(self) -> bool:
        rows = [self._results[place] for place in self._stacked] + list(self._varying.values())
        return sum(map(bytes_of, rows)) <= _BYTES_AN_EQUATION * self._repeat.period

    def finish(self) -> int:
        """Write the scan, and say where its results are. Returns the position of the first equation after it."""
        outer, per_turn = self._outer, len(self._results)
        stacked = [self._results[place] for place in self._stacked]
        handed_on = [self._relative(offset + per_turn) for offset in self._carries]
        inputs = [*self._consts.values(), *self._carries.values(), *self._varying.values(), *self._tables.values()]
        body = Program(inputs, self.equations, handed_on + stacked)
        initial = [outer.atom(self._first + offset) for offset in self._carries]
        final: list[Any] = [outer.numbering.atoms[self._first + self._numbers.size + n] for n in self._carries]
        tables = [*map(outer.stacked, self._varying), *(Literal(np.array(table, np.int64)) for table in self._tables)]
        stacks = [Var(Type((self._turns, *v.type.shape), v.type.dtype)) for v in stacked]
        params = ScanParams(body, self._turns, False, len(self._consts), len(initial))
        operands = *self._consts, *initial, *tables
        outer.equations.append(Equation(scan_p, operands, (*final, *stacks), params._asdict()))

        for place, stack in zip(self._stacked, stacks):
            outer.finder.stack_of[self._numbers[:, place]] = len(outer.stacks)
            outer.row_of[self._numbers[:, place]] = np.arange(self._turns)
            outer.stacks.append(stack)
        for place in self._invariant:
            outer.finder.same_as[self._numbers[:, place]] = self._first - per_turn + place
        return self._repeat.stop
