"""The interpreter that finds which inputs of a linear program each of its results can depend on.

This is abstract interpretation: it sees no value that can change from call to call. It does compute those that follow
from constants, such as a loop's counter, since they may be indices or masks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fad.backends.passes.algebra import INDEXED
from fad.core.arrays import Array
from fad.core.context import staging_scope
from fad.core.ir import Atom, Equation, Literal, Program, Var
from fad.core.ownership import same_bits
from fad.core.values import is_inexact
from fad.primitives.control import CondParams, ScanParams, WhileParams, while_p
from fad.primitives.rules import Cell
from fad.primitives.writes import Write
from fad.transforms.sparse import rules
from fad.transforms.sparse.rules import RULES, WRITES, Fact, filled_with
from fad.transforms.sparse.sets import INDEPENDENT, ZERO, Sets

_MAX_UNROLLED_STEPS = 10_000  # a loop may be endless in a branch that is never taken
_MAX_OPTIONAL_STEPS = 256  # a scan whose count is not known may have a bound far above it
_SLACK = 1 << 22  # how many set members may accumulate before the unused sets are dropped


def index_sources(program: Program) -> set[Atom]:
    """The integer and boolean variables from which an index, or the length of a loop, may be computed."""
    needed: set[Atom] = set()
    for equation in reversed(program.equations):
        has_length = equation.primitive is while_p or equation.params.get("counted")
        inside = has_length or any(map(index_sources, equation.subprograms()))
        if inside or not needed.isdisjoint(equation.outputs):
            needed.update(a for a in equation.inputs if not is_inexact(a.type))
        elif equation.primitive.name in INDEXED:
            needed.update(equation.inputs[INDEXED[equation.primitive.name] :])
    return needed


def find_pattern(
    program: Program, n_fixed: int, known: Mapping[Var, Array], most: float = math.inf
) -> tuple[csr_array, bool]:
    """The pattern of the results' dependence on the inputs after the first `n_fixed`, of which some may be `known`.

    Also returns whether it is complete. If it may have more than `most` entries, its dense parts are left out.
    """
    variables = program.input_types[n_fixed:]
    sets = Sets(sum(t.size for t in variables))
    facts = [Fact(known[v], True) if v in known else _unknown(v) for v in program.inputs[:n_fixed]]
    parts = np.split(sets.inputs, np.cumsum([t.size for t in variables], dtype=np.int64))
    facts += [Fact(ids.reshape(t.shape)[()]) for ids, t in zip(parts, variables)]
    token = staging_scope.set(None)  # nothing here is part of a program that is being recorded
    try:
        with np.errstate(all="ignore"):
            results = _run(sets, program, facts)
    finally:
        staging_scope.reset(token)
    return sets.matrix(np.concatenate([np.empty(0, np.int64), *[x.ids.ravel() for x in results]]), most)


def _unknown(atom: Atom) -> Fact:
    return Fact(filled_with(INDEPENDENT, atom.type))


class _Frame(dict[Any, Fact]):
    """The facts of one program or loop. Only it refers to the sets made while it runs, so it can drop unused ones."""

    def __init__(self, sets: Sets) -> None:
        self._sets, self._first, self._limit = sets, sets.count, sets.stored + _SLACK

    def drop_unused_sets(self) -> None:
        if self._sets.stored > self._limit:
            keys = [key for key, fact in self.items() if not fact.known]
            self.update(zip(keys, map(Fact, self._sets.keep_only(self._first, [self[key].array for key in keys]))))
            self._limit = 3 * self._sets.stored + _SLACK

    def read(self, atoms: Sequence[Atom]) -> list[Fact]:
        return [Fact(a.value, True) if type(a) is Literal else self[a] for a in atoms]


def _run(sets: Sets, program: Program, args: list[Fact]) -> list[Fact]:
    """The facts of a program's outputs.

    It empties `args`, as each step below does, since an array is updated in place only if nothing else holds it.
    """
    frame = _Frame(sets)
    frame.update(zip(program.inputs, args, strict=True))
    args.clear()
    for equation, dying in zip(program.equations, program.last_uses, strict=True):
        if not equation.outputs:
            continue
        frame.drop_unused_sets()
        operands = frame.read(equation.inputs)
        for var in dying:
            frame.pop(var, None)
        step = _CONTROL_FLOW.get(equation.primitive.name, _apply)
        frame.update(zip(equation.outputs, step(sets, equation, operands), strict=True))
        for var in dying:
            frame.pop(var, None)
    return frame.read(program.outputs)


def _apply(sets: Sets, equation: Equation, facts: list[Fact]) -> list[Fact]:
    try:
        if all(x.known for x in facts) and not equation.has_effect:
            return _computed(equation, facts)
        return _propagated(sets, equation, facts)
    except (IndexError, np.linalg.LinAlgError):  # leave the error to the real run, which may never get here
        if equation.primitive.name not in INDEXED and not all(x.known for x in facts):
            raise
        return [_unknown(v) for v in equation.outputs]


def _computed(equation: Equation, facts: list[Fact]) -> list[Fact]:
    primitive = equation.primitive
    if isinstance(primitive, Write):
        return [Fact(primitive.onto(Cell(facts.pop(0).array), [x.array for x in facts], equation.params), True)]
    out = primitive.impl(*[x.array for x in facts], **equation.params)
    return [Fact(x, True) for x in (out if primitive.multiple else [out])]


def _propagated(sets: Sets, equation: Equation, facts: list[Fact]) -> list[Fact]:
    primitive, out = equation.primitive, equation.outputs[0].type
    rule = RULES.get(primitive.name, rules.elementwise if primitive.elementwise else None)
    if primitive.name in WRITES:
        target = Cell(facts.pop(0).ids)
        ids = WRITES[primitive.name](sets, equation, target, *facts) if facts[0].array.size else target.value
    elif rule is None or not out.size or (primitive.name != "concatenate" and not all(x.array.size for x in facts)):
        ids = rules.dense(sets, facts)
    else:
        ids = rule(sets, equation, *facts)
    return [Fact(filled_with(ids, v.type)) for v in equation.outputs]


def _cond(sets: Sets, equation: Equation, facts: list[Fact]) -> list[Fact]:
    predicate, branches = facts.pop(0), CondParams(**equation.params).branches
    if predicate.known:
        return _run(sets, branches[bool(predicate.array)], facts)
    no, yes = [_run(sets, branch, facts.copy()) for branch in branches]
    return [_either(sets, a, b) for a, b in zip(no, yes, strict=True)]


def _either(sets: Sets, a: Fact, b: Fact) -> Fact:
    return a if _same(a, b) else Fact(sets.union(a.ids, b.ids))


def _same(a: Fact, b: Fact) -> bool:
    return a.known == b.known and (a.array is b.array or same_bits(np.asarray(a.array), np.asarray(b.array)))


def _scan(sets: Sets, equation: Equation, facts: list[Fact]) -> list[Fact]:
    """Interpret each iteration, since their number decides how far dependence spreads. Stop at a fixed point."""
    params = ScanParams(**equation.params)
    frame, body, n, steps = _Frame(sets), params.body, params.n_carry, params.rows
    consts, xs = params.split(facts)[::2]
    if (count := params.count_in(facts)) is not None and count.known:
        steps = range(int(count.array))[:: steps.step]
    may_skip = count is not None and not count.known
    if may_skip and params.length > _MAX_OPTIONAL_STEPS:
        rows = [Fact(sets.reduced(x.ids, [0])[0]) for x in xs]
        out = _any_number_of_steps(sets, body, consts, facts[params.carry], rows)
        return [Fact(filled_with(x.ids, v.type)) for x, v in zip(out, equation.outputs, strict=True)]
    frame.update(enumerate(facts[params.carry]))
    frame.update((k, Fact(np.full(v.type.shape, ZERO))) for k, v in enumerate(equation.outputs) if k >= n)
    facts.clear()
    constants: dict[int, Any] = {k: np.zeros(*v.type) for k, v in enumerate(equation.outputs) if k >= n}
    alike = all((x.array == x.array[:1]).all() for x in xs)
    for done, i in enumerate(steps, 1):
        frame.drop_unused_sets()
        # Keeping the carry costs a copy of it, so a fixed point is tested for only after 1, 2, 4, ... iterations.
        before = [frame[k] for k in range(n)] if alike and not done & (done - 1) else None
        skipped = [frame[k] for k in range(n)] if may_skip else []
        out = _run(sets, body, consts + [frame.pop(k) for k in range(n)] + [Fact(x.array[i], x.known) for x in xs])
        out[: len(skipped)] = [_either(sets, a, b) for a, b in zip(skipped, out, strict=False)]
        settled = before is not None and all(map(_same, before, out))
        place = np.array(steps[done - 1 :]) if settled else i
        for k in range(n, len(out)):
            frame[k].array[place] = out[k].ids
            if not out[k].known:
                constants.pop(k, None)
            elif k in constants:
                constants[k][place] = out[k].array
        frame.update(enumerate(out[:n]))
        out.clear()
        if settled:
            break
    return [Fact(constants[k], True) if k in constants else frame[k] for k in range(len(equation.outputs))]


def _while(sets: Sets, equation: Equation, facts: list[Fact]) -> list[Fact]:
    """Interpret each iteration for as long as the test follows from constants."""
    params = WhileParams(**equation.params)
    frame, (test, body) = _Frame(sets), params.programs
    consts, carry = facts[params.consts], range(len(equation.outputs))
    frame.update(enumerate(facts[params.carry]))
    facts.clear()
    for _ in range(_MAX_UNROLLED_STEPS):
        frame.drop_unused_sets()
        (condition,) = _run(sets, test, consts + [frame[k] for k in carry])
        if not condition.known:
            break
        if not condition.array:
            return [frame[k] for k in carry]
        frame.update(enumerate(_run(sets, body, consts + [frame.pop(k) for k in carry])))
    return _any_number_of_steps(sets, body, consts, [frame[k] for k in carry])


def _any_number_of_steps(
    sets: Sets, body: Program, consts: list[Fact], init: list[Fact], rows: Sequence[Fact] = ()
) -> list[Fact]:
    """The carry after an unknown number of iterations, and then the body's other results in any of them.

    Each element becomes a hub (see `sets`) that includes its initial set, and the set that one iteration gives it.
    """
    hubs = [sets.new_symbols(t.size).reshape(t.shape) for t in body.output_types[: len(init)]]
    carry = [Fact(sets.of_hubs(h)) for h in hubs]
    active = [x.depends for x in init]
    while True:  # carries that never depend on an input stay independent, which keeps later rules quick
        start = [x if a else _unknown(v) for x, a, v in zip(carry, active, body.outputs, strict=False)]
        out = _run(sets, body, [*consts, *start, *rows])
        grown = [a or x.depends for a, x in zip(active, out, strict=False)]
        if grown == active:
            break
        active = grown
    for symbols, first, stepped in zip(hubs, init, out, strict=False):
        sets.include(symbols, first.ids)
        sets.include(symbols, stepped.ids)
    return start + out[len(init) :]


_CONTROL_FLOW: dict[str, Callable[[Sets, Equation, list[Fact]], list[Fact]]] = {
    "barrier": lambda sets, equation, facts: facts,
    "cond": _cond,
    "scan": _scan,
    "while": _while,
}
