"""Reverse mode. The tape records a list of equations while the function runs, and then walks it backward.

Beside each equation it keeps the *residuals*: those of the operands and the result that the derivative rule reads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray  # for hot paths, since a look-up on `np` is slow
from typing_extensions import override

from fad.core import nans
from fad.core.arrays import Array
from fad.core.context import recording_lines
from fad.core.errors import ArgumentError
from fad.core.ir import Atom, Equation, Literal, Type, Var, type_of
from fad.core.ownership import Snapshots, is_sole_holder
from fad.core.primitive import Flags, Params, Primitive
from fad.core.program import TracedProgram
from fad.core.tracing import Tracer, bind, strip_ended
from fad.core.values import as_value, is_inexact
from fad.primitives.elementwise import NO_PARAMS, add
from fad.primitives.rules import Cell, Deferred, zeros
from fad.primitives.scaling import LARGE
from fad.primitives.summation import WIDER
from fad.primitives.writes import Write
from fad.transforms.autodiff.forward import DerivativeTrace, push_forward
from fad.transforms.autodiff.subtotals import Subtotals
from fad.transforms.autodiff.ties import Replay
from fad.transforms.masks import merge
from fad.transforms.special_points.watch import Step

_new, _new_object = tuple.__new__, object.__new__  # twice as fast as the constructors that are written in Python
_records_lines = recording_lines.get

# A long tape spends much of its time in the cycle collector, which runs in proportion to the number of objects made.
# So entries share their types, and the variables of constant scalars.
_shared_type = functools.lru_cache(maxsize=1024)(Type)
_constant_scalar = functools.lru_cache(maxsize=64)(lambda dtype: Var(Type((), dtype)))


class Entry(NamedTuple):
    """An equation on the tape, with its residuals."""

    equation: Equation
    needs_grad: Flags
    """Which operands depend on the tape's inputs. Each of the others has a `Var` that nothing assigns."""
    args: list[Any]
    """The operands that the rule reads, and the `Type` of each other."""
    out: Any
    """The result if the rule reads it, and otherwise its `Type`."""


@functools.lru_cache(maxsize=1024)
def _residuals(primitive: Primitive, n_operands: int, *constant: int) -> tuple[Flags, list[int], bool]:
    """Given the positions of the constant operands: `needs_grad`, those that the rule reads, and if it reads `out`."""
    skipped = set(constant)
    needs_grad = tuple([i not in skipped for i in range(n_operands)])
    reads, reads_out = primitive.needs(needs_grad)
    return needs_grad, [i for i, is_read in enumerate(reads) if is_read], reads_out


class Tape(DerivativeTrace):
    """A tracer's tag is its `Var`. Operations that have no derivative, or only constant operands, are not recorded."""

    def __init__(self, name: str, snapshots: Snapshots | None = None) -> None:
        super().__init__(name)
        self.inputs: list[Var] = []
        self.entries: list[Entry] = []
        self._snapshots = snapshots or Snapshots()
        self._unread: dict[Atom, Any] = {}  # the constant arrays that only the watch needs
        self._before_ties = 0  # the number of entries that precede the log of ties

    @staticmethod
    @override
    def key(value: Array, tag: Any) -> Hashable:
        return tag

    def new_input(self, value: Array) -> Tracer:
        shape, dtype = value.shape, value.dtype
        self.inputs.append(var := Var(_shared_type(shape, dtype)))
        return Tracer(self, value, var, shape, dtype)

    @override
    def process(self, primitive: Primitive, args: Sequence[Any], params: Params, is_watched: bool = False) -> Any:
        # This is the hot path of reverse mode, so `split` and `type_of` are inlined.
        if primitive in self.watched and not is_watched and self.watch is not None:
            return self.watch.process(primitive, args, params)
        if not primitive.differentiable:
            return self.constant(primitive, self.split(args)[0], params)
        values: list[Any]
        inputs: Any
        kept: list[Any]
        constant: list[Any]
        multiple = primitive.multiple
        if len(args) == 1 and type(x := args[0]) is Tracer and x._owner is self and (var := x._tag) is not None:
            needs_grad, read, reads_out = _residuals(primitive, 1)
            values, inputs, kept, constant = [x._inner], (var,), [x._inner if read else var.type], []
        else:
            values, inputs, kept, constant = [], [], [], []
            for x in args:
                if type(x) is Tracer and x._owner is self:
                    x, var = x._inner, x._tag
                    if var is not None:
                        values.append(x)
                        inputs.append(var)
                        kept.append(var.type)
                        continue
                constant.append(len(values))
                values.append(x)
                inputs.append(None)
                kept.append(None)
            if len(constant) == len(values):
                return self.constant(primitive, values, params)
            needs_grad, read, reads_out = _residuals(primitive, len(values), *constant)
            for i in read:
                if values[i] is args[i]:  # not this trace's tracer, so the user may write to it later
                    values[i] = self._snapshots.take(values[i])
                kept[i] = values[i]
        if multiple:
            result, outputs, out = self._record_several(primitive, values, needs_grad, params, reads_out)
        else:
            out = self._compute(primitive, values, params)
            shape, dtype = out.shape, out.dtype
            if dtype.kind not in "fc":
                return out
            var = _new_object(Var)
            var.type = _shared_type(shape, dtype)
            result, outputs = Tracer(self, out, var, shape, dtype), (var,)
            if not reads_out:
                out = var.type
        for i in constant:
            x = values[i]
            if not x.shape:  # a scalar costs nothing to keep
                inputs[i], kept[i] = _constant_scalar(x.dtype), x
                continue
            inputs[i] = var = Var(_shared_type(x.shape, x.dtype))
            if kept[i] is None:
                kept[i] = var.type
                if self.watch is not None:
                    self._unread[var] = self.watch.keep(x)
        origin = nans.origin() if _records_lines() else None
        equation = _new(Equation, (primitive.recorded_as, tuple(inputs), outputs, params, origin))
        self.entries.append(_new(Entry, (equation, needs_grad, kept, out)))
        if multiple and self.ties is None:
            self._before_ties = len(self.entries) - 1
            self.watch_for_ties(primitive, args, params, result)
        return result

    _compute: Callable[[Primitive, Sequence[Array], Params], Any] = staticmethod(bind)

    def _record_several(
        self, primitive: Primitive, values: list[Array], needs_grad: Flags, params: Params, reads_out: bool
    ) -> tuple[Any, tuple[Var, ...], Any]:
        """The results, their variables, and the residual that the rule gets as `out`."""
        outs, out = primitive.record(values.copy(), needs_grad, params)
        active = primitive.active(needs_grad, params) or [True] * len(outs)
        outputs = tuple([Var(type_of(x)) for x in outs])
        results = [
            self.wrap(x, var if is_active and is_inexact(x) else None)
            for x, var, is_active in zip(outs, outputs, active, strict=True)
        ]
        return results, outputs, out if reads_out else [var.type for var in outputs]

    @override
    def key_of(self, tracer: Tracer) -> Hashable | None:
        return tracer._tag

    @override
    def steps(self) -> Iterable[Step]:
        for (primitive, inputs, outputs, params, _), needs_grad, args, _ in self.entries:
            operands = [v if needed else self._unread.get(v, x) for v, needed, x in zip(inputs, needs_grad, args)]
            yield Step(primitive, operands, params, outputs)

    @override
    def n_steps(self) -> int:
        return len(self.entries)

    @override
    def stop_watching(self) -> None:
        super().stop_watching()
        self._unread = {}

    def as_program(self, values: Sequence[Array], variables: Sequence[Var | None]) -> TracedProgram:
        """The recorded equations as a program, for results that `split` gave as `values` and `variables`.

        A constant that was not kept, or that an outer transform traces, becomes an input after the tape's own.
        """
        inputs = list(self.inputs)

        def constant(x: Any) -> Atom:
            if type(x) is not Type and type(x := strip_ended(x)) is not Tracer:
                return Literal(x)
            inputs.append(Var(type_of(x)))
            return inputs[-1]

        equations = []
        for equation, needs_grad, args, _ in self.entries:
            operands = [var if needed else constant(x) for var, needed, x in zip(equation.inputs, needs_grad, args)]
            equations.append(equation._replace(inputs=tuple(operands)))
        outputs = [var or constant(x) for x, var in zip(values, variables, strict=True)]
        return TracedProgram(inputs, equations, outputs)

    def largest_size(self) -> int:
        """The number of elements in the largest array that a walk will make."""
        arrays = (x for entry in self.entries for x in (*entry.args, entry.out))
        return max((math.prod(getattr(x, "shape", ())) for x in arrays), default=0)

    @np.errstate(all="ignore")
    def backward(self, seeds: Sequence[tuple[Var | None, Array | None]], *, once: bool) -> list[Array | None]:
        """The cotangents of the inputs, given those of some variables. With `once`, it frees the tape as it goes."""
        log = self.ties
        if log is None or not log.needs_replay(slots := log.slots_of_tags([var for var, _ in seeds])):
            return _walk_back(self.entries if once else list(self.entries), seeds, self.inputs)
        values, leaves = log.leaves()
        earlier = [seed for seed, slot in zip(seeds, slots, strict=True) if slot is None]

        def through(replay: Replay) -> list[Array | None]:
            gs = [None if slot is None else g for (_, g), slot in zip(seeds, slots, strict=True)]
            found = zip(leaves, pull_back(replay, values, gs, Tape(self.name)), strict=True)
            return _walk_back(self.entries[: self._before_ties], [*earlier, *found], self.inputs)

        return log.resolve(slots, _walk_back(list(self.entries), seeds, self.inputs), through)

    @np.errstate(all="ignore")
    def forward(self, tangents: Sequence[Array | None], outputs: Sequence[Var | None]) -> list[Array | None]:
        """The tangents of some variables, given those of the inputs."""
        seeds, log = list(zip(self.inputs, tangents, strict=True)), self.ties
        if log is None or not log.needs_replay(slots := log.slots_of_tags(outputs)):
            return _walk_forward(self.entries, seeds, outputs)
        values, leaves = log.leaves()
        found = _walk_forward(self.entries, seeds, [*outputs, *leaves])
        direct, given = found[: len(outputs)], found[len(outputs) :]
        return log.resolve(slots, direct, lambda replay: push_forward(replay, values, given)[1])


def _walk_back(
    entries: list[Entry], seeds: Sequence[tuple[Var | None, Array | None]], inputs: Sequence[Var]
) -> list[Array | None]:
    """Pull the seeds back through all the entries, emptying the list."""
    totals: dict[Atom, Any] = {}
    subtotals = Subtotals()
    for var, g in seeds:
        if var is not None and g is not None:
            _accumulate(totals, var, g, subtotals)
    _pull(entries, totals, subtotals)
    if subtotals.aside:
        subtotals.restore(totals, inputs)
    return [totals.pop(var, None) for var in inputs]


def _walk_forward(
    entries: list[Entry], seeds: Sequence[tuple[Var, Array | None]], outputs: Sequence[Var | None]
) -> list[Array | None]:
    last_use: dict[Atom | None, int] = {a: n for n, entry in enumerate(entries) for a in entry.equation.inputs}
    last_use |= dict.fromkeys(outputs, -1)
    known: dict[Atom | None, Any] = dict(seeds)
    for number, ((primitive, inputs, results, params, _), needs_grad, args, out) in enumerate(entries):
        given = [known.get(var) if needed else None for var, needed in zip(inputs, needs_grad)]
        for var in inputs:
            if last_use[var] == number:
                known.pop(var, None)
        if all(t is None for t in given) or not (primitive.multiple or results[0] in last_use):
            continue
        if primitive.multiple:
            known.update(zip(results, primitive.jvp(given, out, args, params), strict=True))
        elif isinstance(primitive, Write) and given[0] is not None:  # in place, if this was its last use
            new = zeros(args[1]) if given[1] is None else given[1]
            known[results[0]] = primitive.onto(Cell(given.pop(0)), (new, *args[2:]), params)
        else:
            known[results[0]] = primitive.jvp(given, out, args, params)
    return [known.get(var) for var in outputs]


def _pull(entries: list[Entry], totals: dict[Atom, Any], subtotals: Subtotals) -> None:
    """Apply each equation's rule, last first, to the cotangents of its results, and add to those of its operands."""
    aside = subtotals.aside
    while entries:
        equation, needs_grad, args, out = entries.pop()[:]  # a slice is a plain tuple, which unpacks far faster
        primitive, inputs, outputs, params, origin = equation[:]
        if origin is not None:
            with nans.attributed_to(f"{origin}\n  in the derivative of {primitive.name}"):
                _pull([Entry(equation._replace(origin=None), needs_grad, args, out)], totals, subtotals)
            continue
        if aside:
            subtotals.restore(totals, outputs)
        if primitive.multiple:
            cotangents = _pull_several(Entry(equation, needs_grad, args, out), totals)
        elif outputs[0] not in totals:
            continue
        elif (vjp := primitive.vjp) is None:
            cotangents = _transposed_jvp(primitive, totals.pop(outputs[0]), needs_grad, out, args, params)
        else:
            cotangents = vjp(totals.pop(outputs[0]), needs_grad, out, args, params)
        for i, var in enumerate(inputs):
            if needs_grad[i] and (g := cotangents[i]) is not None:
                if var in totals or issubclass(type(g), Deferred):
                    _accumulate(totals, var, g, subtotals)
                else:
                    totals[var] = g
        cotangents, g = (), None  # a total can be written to in place only if nothing else refers to it


def _pull_several(entry: Entry, totals: dict[Atom, Any]) -> Sequence[Any]:
    """The cotangents of the operands of a primitive with several results."""
    (primitive, inputs, outputs, params, _), needs_grad, args, out = entry
    gs = [totals.pop(var, None) for var in outputs]
    if all(g is None for g in gs):
        return [None] * len(inputs)
    if primitive.vjp is None:
        return _transposed_jvp(primitive, gs, needs_grad, out, args, params)
    if (adds_to := primitive.adds_to(params)) is None:
        return primitive.vjp(gs, needs_grad, out, args, params)
    return primitive.vjp(gs, needs_grad, out, args, params, totals=[totals.pop(var, None) for var in inputs[adds_to]])


def _accumulate(totals: dict[Atom, Any], var: Atom, g: Any, subtotals: Subtotals) -> None:
    """Add `g` to the cotangent of `var`, in place where the total is large and nothing else refers to it."""
    is_deferred = issubclass(type(g), Deferred)  # `isinstance` would run a tracer's `__class__`
    if var.type.dtype.char in WIDER and var in totals:
        subtotals.make_room(totals, var, sparse=is_deferred)
    if is_deferred:
        totals[var] = g.added_to(Cell(totals.pop(var, None)))
    elif var not in totals:
        totals[var] = g
    elif type(g) is type(totals[var]) is ndarray and g.size > LARGE:
        total = Cell(totals.pop(var))
        totals[var] = np.add(total.value, g, out=total.value if is_sole_holder(total, "value") else None)
    else:
        totals[var] = bind(add, (totals[var], g), NO_PARAMS)


def _is_linear(primitive: Primitive, n_operands: int, constant: Sequence[int]) -> bool:
    """Whether a primitive has a derivative that reads its constant operands only."""
    if not primitive.differentiable:
        return False
    needs_grad, read, reads_out = _residuals(primitive, n_operands, *constant)
    return not reads_out and not any(needs_grad[i] for i in read)


class LinearTape(Tape):
    """Records a linear function, to transpose it. It is recorded at zero, where there is nothing to compute."""

    @override
    def process(self, primitive: Primitive, args: Sequence[Any], params: Params, is_watched: bool = False) -> Any:
        constant = [i for i, var in enumerate(self.split(args)[1]) if var is None]
        if len(constant) < len(args) and not primitive.multiple and not _is_linear(primitive, len(args), constant):
            raise self.refuse(
                ArgumentError(
                    f"{self.name} needs a linear function, but this one applies {primitive.name} to its input. "
                    "For the transposed derivative of any function, use fad.vjp"
                )
            )
        return super().process(primitive, args, params, is_watched)

    @staticmethod
    def _compute(primitive: Primitive, values: Sequence[Array], params: Params) -> Array:
        return zeros(primitive.abstract(*map(type_of, values), **params))


def pull_back(
    f: Callable[..., Sequence[Array | None]], values: Sequence[Array], cotangents: Sequence[Array | None], tape: Tape
) -> list[Array | None]:
    """The cotangents of the arguments of `f`, a function from arrays to a list of arrays. `None` is zero."""
    with tape:
        out = f(*[tape.new_input(x) for x in values])
        variables = tape.split([None if x is None else strip_ended(as_value(x)) for x in out])[1]
        del out
    return tape.backward(list(zip(variables, cotangents, strict=True)), once=True)


def transposed(
    f: Callable[..., Sequence[Array | None]], types: Sequence[Type], gs: Sequence[Array | None], name: str
) -> list[Array | None]:
    """Apply to `gs` the transpose of `f`, a linear function of arrays of these types."""
    return pull_back(f, [zeros(t) for t in types], gs, LinearTape(name))


def _transposed_jvp(
    primitive: Primitive, g: Any, needs_grad: Flags, out: Any, args: list[Any], params: Params
) -> list[Array | None]:
    """The VJP of a primitive that states only its JVP, found by transposing that."""

    def linear(*tangents: Array) -> Sequence[Array | None]:
        result = primitive.jvp(merge(needs_grad, tangents), out, args, params)
        return result if primitive.multiple else [result]

    types = [type_of(x) for x, needed in zip(args, needs_grad, strict=True) if needed]
    gs = g if primitive.multiple else [g]
    return merge(needs_grad, transposed(linear, types, gs, f"reverse mode through the rule of {primitive.name}"))
