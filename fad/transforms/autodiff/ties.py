"""Derivatives at tied eigenvalues and singular values.

A function such as `V f(w) Vᵀ` is smooth where values tie, but its steps are not: the vectors jump there, and the chain
rule divides 0 by 0. The same holds for the gradient of a function of the values, and so for its Hessian.

So from the first tie onwards, a derivative trace keeps a log of its operations. If the results read an ambiguous
vector, the log is differentiated again with the tied values pulled slightly apart, and the derivative is extrapolated
back to the tie. A second estimate, in another basis, must agree with the first; otherwise the derivative is NaN. The
user's function does not run again, and every branch and mask stays as it was.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.core.arrays import Array
from fad.core.errors import FadError, current_location
from fad.core.ownership import Snapshots
from fad.core.primitive import FAILURES, Params, Primitive
from fad.core.tracing import Tracer, bind, concrete, example, known_value
from fad.primitives.elementwise import as_dtype, stop_gradient
from fad.primitives.linalg import spectra, ties
from fad.primitives.linalg.ties import DECOMPOSITIONS, NODES
from fad.primitives.rules import Linear

Replay = Callable[..., list[Array]]
"""Computes a log's results from its leaves."""

_IN_A_BODY = (
    "tied eigenvalues or singular values are used with their vectors, or differentiated twice, in the body of a loop "
    "or a branch, where the derivative may be wrong. Decompose the matrix outside the body, use a Python loop or vmap, "
    "or use a matrix function such as scipy.linalg.logm, sqrtm or polar"
)
_NEARLY_TIED = (
    "the result depends on single vectors of nearly equal eigenvalues or singular values, so rounding errors may swamp "
    "its derivative. Use the projector onto all those vectors, or a matrix function such as scipy.linalg.logm"
)


class _Sample(NamedTuple):
    """How a replay pulls ties apart; see `fad.primitives.linalg.ties.separation`."""

    node: float
    wide: bool
    turned: bool = False
    scrambled: bool = False


class _Step(NamedTuple):
    primitive: Primitive
    params: Params
    inputs: list[int | None]
    """The slot of each operand that is differentiated."""
    args: list[Array]
    outputs: list[int]
    out: list[Array]


def possible_tie(primitive: Primitive, a: Array, out: Sequence[Array]) -> Array | None:
    """A flag for a tie among the results of a decomposition, or `None` if there is known to be none."""
    layout = DECOMPOSITIONS[primitive]
    flag = ties.has_tie(out[layout.values], null=layout.has_null_space(a))
    known = known_value(flag)
    return flag if known is None or known else None


class TieLog:
    """The operations of one derivative trace, from the first decomposition that has a tie or, if staged, may have.

    Each differentiated value has a *slot*. The *leaves* are those that were computed before the log began.
    """

    def __init__(self, flag: Array, key: Callable[[Any, Any], Hashable]) -> None:
        """`key(value, tag)` identifies one of the trace's values."""
        self._flags, self._key, self._snapshots = [flag], key, Snapshots()
        self._location = current_location()
        self._steps: list[_Step] = []
        self._slots: dict[Hashable, int] = {}
        self._held: list[tuple[Array, Any]] = []  # the value and tag in each slot
        self._leaves: list[int] = []
        self._aliases: dict[int, int | None] = {}
        self.can_branch = example(flag) is not None
        """Whether Python can ask if there is a tie. It cannot in the body of a loop or a branch."""

    def _new_slot(self, value: Array, tag: Any) -> int:
        slot = self._slots[self._key(value, tag)] = len(self._held)
        self._held.append((value, tag))
        return slot

    def _slot(self, value: Array, tag: Any) -> int | None:
        if tag is None:
            return None
        if (slot := self._slots.get(self._key(value, tag))) is None:
            self._leaves.append(slot := self._new_slot(value, tag))
        return self._aliases.get(slot, slot)

    def add(self, primitive: Primitive, params: Params, values: list[Array], tags: list[Any], result: Any) -> None:
        """Log an operation on operands with these values and tags. `result` is what the trace returned for it."""
        results = result if primitive.multiple else [result]
        out = [x._inner if type(x) is Tracer else x for x in results]
        tags_out = [x._tag if type(x) is Tracer and x.dtype.kind in "fc" else None for x in results]
        if not primitive.differentiable or all(tag is None for tag in tags) or all(tag is None for tag in tags_out):
            return
        inputs = [self._slot(x, tag) for x, tag in zip(values, tags, strict=True)]
        outputs = [-1 if tag is None else self._new_slot(x, tag) for x, tag in zip(out, tags_out, strict=True)]
        if primitive is spectra.mark_ambiguous:
            self._aliases.update(zip(outputs, inputs))
        elif primitive is ties.resolved and inputs[1] is not None:
            self._aliases[outputs[0]] = inputs[1]
        else:
            if primitive in DECOMPOSITIONS and self._steps:
                flag = possible_tie(primitive, values[0], out)
                self._flags += [] if flag is None else [flag]
            args = [self._snapshots.take(x) if tag is None else x for x, tag in zip(values, tags, strict=True)]
            self._steps.append(_Step(primitive, params, inputs, args, outputs, out))

    def slots(self, values: Sequence[Array], tags: Sequence[Any]) -> list[int | None]:
        """The slots of the trace's results. Call it before `leaves`, since a result may be one."""
        return [self._slot(x, tag) for x, tag in zip(values, tags, strict=True)]

    def slots_of_tags(self, tags: Sequence[Any]) -> list[int | None]:
        """As `slots`, for a trace whose key is the tag alone. A result from before the log has no slot."""
        found = [self._slots.get(tag) for tag in tags]
        return [None if slot is None else self._aliases.get(slot, slot) for slot in found]

    def leaves(self) -> tuple[list[Array], list[Any]]:
        """The value and the tag of each leaf."""
        return [self._held[slot][0] for slot in self._leaves], [self._held[slot][1] for slot in self._leaves]

    def _needed_for(self, results: Sequence[int | None]) -> tuple[list[_Step], set[int | None]]:
        """The steps that the results depend on, and the slots that those read."""
        live, steps = set(results), []
        for step in reversed(self._steps):
            if not live.isdisjoint(step.outputs):
                live.update(step.inputs)
                steps.append(step)
        return steps[::-1], live

    @np.errstate(all="ignore")
    def needs_replay(self, results: Sequence[int | None], *, higher_order: bool = False) -> bool:
        """Whether the results read an ambiguous vector. Where Python cannot branch on that, this stages a warning.

        A trace that finds `higher_order` derivatives in one pass reads the vectors of every value that it reads.
        """
        steps, live = self._needed_for(results)
        calls = [step for step in steps if step.primitive in DECOMPOSITIONS]
        read = [(step, i) for step in calls for i, slot in enumerate(step.outputs) if slot in live]
        of_values = [(step, i) for step, i in read if i == DECOMPOSITIONS[step.primitive].values]
        may_be_defective = self.can_branch and any(step.primitive is spectra.eig for step in calls)
        if not read or (len(of_values) == len(read) and not higher_order and not may_be_defective):
            return False
        if self.can_branch and not concrete(functools.reduce(np.logical_or, self._flags)):
            return False
        if not self.can_branch and not of_values:  # `mark_ambiguous` deals with vectors that are used alone
            return False
        found = {id(step): _suspects(step) for step in calls}
        suspects = {step.outputs[i]: (found[id(step)][0][i], step.out[i]) for step, i in read}
        values = {step.outputs[i]: (found[id(step)][1].tied, step.out[i]) for step, i in of_values}
        is_read = _is_read(suspects | values if higher_order else suspects, steps, results)
        if self.can_branch:
            return bool(concrete(ties.any_member(is_read)))
        ties.warn_of_tie(is_read & _is_read(values, steps, results), message=_IN_A_BODY, location=self._location)
        return False

    @np.errstate(all="ignore")
    def resolve(
        self, results: Sequence[int | None], direct: Sequence[Array | None], derive: Callable[[Replay], Sequence[Any]]
    ) -> list[Array | None]:
        """Correct the derivatives `direct`, which the chain rule gave. `derive(replay)` finds the same ones again."""
        steps = self._needed_for(results)[0]

        surveys = [_suspects(step)[1] for step in steps if step.primitive in DECOMPOSITIONS]
        exact = functools.reduce(np.logical_or, [np.any(found.exact) for found in surveys])
        small = functools.reduce(np.logical_or, [np.any(found.small) for found in surveys])
        spread = functools.reduce(np.maximum, [np.max(found.spread, initial=0) for found in surveys])
        present = [i for i, d in enumerate(direct) if d is not None]
        given = [d for d in direct if d is not None]

        def derivatives(sample: _Sample) -> list[Array]:
            try:
                found = derive(functools.partial(self._replay, steps, results, sample))
            except (*FAILURES, FadError):  # the function is undefined on one side of the tie
                return [d * np.nan for d in given]
            return [d if found[i] is None else found[i] for i, d in zip(present, given, strict=True)]

        def estimates(wide: bool) -> list[ties.Estimate]:
            samples = [derivatives(_Sample(node, wide, turned)) for turned in (False, True) for node in NODES]
            scrambled = derivatives(_Sample(NODES[0], wide, scrambled=True))
            return [ties.estimate(column, x, spread) for x, *column in zip(scrambled, *samples, strict=True)]

        best = estimates(wide=False)
        if concrete(ties.any_member(small)):  # steps that suit `log` at 1e-9 are lost in rounding for `exp`
            best = list(map(ties.better, best, estimates(wide=True)))
        corrected = list(direct)
        doubt: Array = np.array(False)
        for i, d, (limit, error, allowed, is_read) in zip(present, given, best, strict=True):
            is_confirmed, fixed = error <= allowed, stop_gradient(d)
            failed = ~is_confirmed & is_read & ~np.isinf(fixed)
            # Where the chain rule's number is the same up to rounding, it is the more accurate, as for an exact 0.
            found = stop_gradient(limit)
            is_same = np.abs(found - fixed) <= np.minimum(allowed, 1e-3 * allowed + 4 * error)
            limit = np.where(is_same, limit - found + fixed, limit)
            # A product, so that the derivative of the NaN is NaN too. Near a tie, the chain rule's own number stands.
            limit = limit * np.where(is_confirmed, 1, np.nan).astype(d.dtype)
            corrected[i] = ties.resolved(np.where(is_confirmed | (failed & exact), limit, d), d)
            is_inaccurate = (spread > 0) & (spread < 10 * np.finfo(d.dtype).eps ** 0.5)
            doubt = doubt | (is_inaccurate & np.any(failed & ~np.isnan(fixed)))
        ties.warn_of_tie(doubt & ~exact, message=_NEARLY_TIED, location=self._location)
        return corrected

    def _replay(
        self, steps: list[_Step], results: Sequence[int | None], sample: _Sample, *leaves: Array
    ) -> list[Array]:
        known: dict[int | None, Array] = dict(zip(self._leaves, leaves, strict=True))
        for primitive, params, inputs, given, outputs, _ in steps:
            args = [x if slot is None else known[slot] for slot, x in zip(inputs, given, strict=True)]
            if primitive in DECOMPOSITIONS:
                out = _pulled_apart(primitive, args[0], params, sample)
            else:
                out = bind(primitive, args, params) if primitive.multiple else [bind(primitive, args, params)]
            known.update(zip(outputs, out, strict=True))
        return [np.zeros(()) if slot is None else known[slot] for slot in results]


def _suspects(step: _Step) -> tuple[list[Array], ties.Survey]:
    return DECOMPOSITIONS[step.primitive].suspects(step.args[0], step.out)


def _is_read(masks: dict[int, tuple[Array, Array]], steps: list[_Step], results: Sequence[int | None]) -> Array:
    """Whether a masked entry of some slots' values enters a result or a nonlinear step, as opposed to being left out
    by an index or a `where`. The entries are followed as NaN through the linear steps."""
    marks: dict[int | None, Array] = {
        slot: np.broadcast_to(np.where(mask, np.nan, 0).astype(x.dtype), x.shape) for slot, (mask, x) in masks.items()
    }
    ends = set(results)
    for primitive, params, inputs, args, outputs, out in steps:
        if not isinstance(primitive, Linear):
            ends.update(inputs)
            continue
        given = [marks.get(slot) for slot in inputs]
        if any(x is not None for x in given) and (mark := primitive.jvp(given, out[0], args, params)) is not None:
            marks[outputs[0]] = mark
    flags = [np.any(np.isnan(x)) for slot, x in marks.items() if slot in ends]
    return functools.reduce(np.logical_or, flags, np.array(False))


def _pulled_apart(primitive: Primitive, a: Array, params: Params, sample: _Sample) -> list[Array]:
    """The decomposition of a matrix close to `a` whose values are distinct, differentiated with respect to `a`."""
    layout, out = DECOMPOSITIONS[primitive], bind(primitive, [stop_gradient(a)], params)
    (node, wide, turned, scrambled), null = sample, layout.has_null_space(a)
    steps, rotation, scramble = ties.separation(out[layout.values], null=null, turned=turned, wide=wide)
    dtype = out[-1].dtype
    out = layout.in_basis(out, as_dtype(rotation, dtype)) if turned else list(out)
    out[layout.values] = out[layout.values] + node * steps
    out = layout.with_derivative(a, out, params)
    return layout.scrambled(out, as_dtype(scramble, dtype)) if scrambled else out
