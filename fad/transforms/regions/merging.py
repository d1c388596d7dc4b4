"""Joins the equations of a statement's paths into one list, with a `cond`, a `where` or a check at each fork."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.core.context import debugging_nans
from fad.core.errors import Rerun
from fad.core.ir import Atom, Equation, Literal, Program, Var
from fad.core.sites import COMPARISONS
from fad.primitives.checks import check
from fad.primitives.control import CondParams, cond_p
from fad.primitives.elementwise import where
from fad.transforms.regions.obstacles import Obstacle
from fad.transforms.regions.paths import Path
from fad.transforms.regions.runs import RegionTrace

_CHEAP = 24  # operations in both branches, up to which it is quicker to compute both
_SMALL = 16  # elements
_QUIET = COMPARISONS | {"add", "subtract", "multiply", "negative", "square", "absolute", "maximum", "minimum"}
_MOVES = frozenset({"cast", "where", "slice", "reshape", "broadcast", "transpose"})


class _Branch(NamedTuple):
    equations: list[Equation]
    outputs: list[Atom]
    error: Exception | None


def renamed(equations: Sequence[Equation], names: dict[Any, Any]) -> list[Equation]:
    return [
        e if names.keys().isdisjoint(e.inputs) else e._replace(inputs=tuple([names.get(a, a) for a in e.inputs]))
        for e in equations
    ]


def _cannot_fail(equation: Equation, may_warn: bool) -> bool:
    primitive = equation.primitive
    if not equation.outputs or any(v.type.size > _SMALL for v in equation.outputs):
        return False
    is_numpys = getattr(np, getattr(getattr(primitive, "ufunc", None), "__name__", ""), None) is not None
    is_total = primitive.name in _QUIET or (may_warn and equation.outputs[0].type.dtype.kind not in "iu")
    return primitive.name in _MOVES or (is_numpys and primitive.elementwise and is_total)


def _same(a: Atom, b: Atom) -> bool:
    are_scalars = type(a) is Literal and type(b) is Literal and not a.type.shape
    return a is b or (are_scalars and a.value.tobytes() == b.value.tobytes())  # type: ignore[union-attr]


def free_variables(equations: Sequence[Equation], outputs: Sequence[Atom]) -> list[Var]:
    defined = {var for equation in equations for var in equation.outputs}
    atoms = [*[a for equation in equations for a in equation.inputs], *outputs]
    return list(dict.fromkeys([a for a in atoms if type(a) is Var and a not in defined]))


def _closed(equations: Sequence[Equation], outputs: Sequence[Atom], free: Sequence[Var]) -> Program:
    names = {var: Var(var.type) for var in free}
    return Program(list(names.values()), renamed(equations, names), [names.get(a, a) for a in outputs])  # type: ignore[arg-type]


def _checking(trace: RegionTrace, condition: Any, error: Exception) -> None:
    """Record that the program must raise `error` unless the condition holds."""
    kind = type(error) if type(error).__module__ == "builtins" else RuntimeError
    if trace.stager.has_fallback:
        check(condition, error=Rerun, message=f"the function raises {type(error).__name__}")
    else:
        check(condition, error=kind, message=str(error))


def _joined(trace: RegionTrace, predicate: Atom, no: _Branch, yes: _Branch) -> _Branch:
    start, condition = trace.size(), trace.tracer(predicate)
    condition = condition.reshape(()) if condition.shape else condition  # type: ignore[assignment]
    if (error := yes.error or no.error) is not None:
        _checking(trace, condition if yes.error is None else np.invert(condition), error)
        other = yes if yes.error is None else no
        return other._replace(equations=trace.cut(start) + other.equations)
    differing = [k for k, (a, b) in enumerate(zip(no.outputs, yes.outputs, strict=True)) if not _same(a, b)]
    parts = [(branch.equations, [branch.outputs[k] for k in differing]) for branch in (no, yes)]
    both = no.equations + yes.equations
    is_cheap = (
        len(both) <= _CHEAP
        and all(a.type.size <= _SMALL for a in parts[0][1])
        and all(_cannot_fail(e, trace.stager.is_compiled) for e in both)
    )
    if is_cheap and not debugging_nans.get():
        trace.extend(both)
        results = [where(condition, trace.tracer(b), trace.tracer(a)) for a, b in zip(parts[0][1], parts[1][1])]
    else:
        free = list(dict.fromkeys([var for part in parts for var in free_variables(*part)]))
        branches = tuple([_closed(*part, free) for part in parts])
        results = cond_p.apply([condition, *map(trace.tracer, free)], CondParams(branches))
    outputs = list(yes.outputs)
    for k, x in zip(differing, results, strict=True):
        outputs[k] = trace.atom(x)
    return _Branch(trace.cut(start), outputs, None)


def _subtree(trace: RegionTrace, paths: Sequence[Path], depth: int, prefix: list[Equation]) -> _Branch:
    """The rest of the paths that agree at their first `depth` forks, after the equations that they have in common."""
    path = paths[0]
    is_leaf, own = len(path.forks) == depth, path.equations[: len(prefix)]
    is_repeated = all(a.primitive is b.primitive for a, b in zip(own, prefix, strict=False))
    if not is_repeated or (depth and path.forks[depth - 1].position != len(prefix)) or (is_leaf and len(paths) > 1):
        raise Obstacle("it does something else when it runs again")
    names = {a: b for new, old in zip(own, prefix, strict=True) for a, b in zip(new.outputs, old.outputs, strict=True)}
    equations = renamed(path.equations[len(prefix) : None if is_leaf else path.forks[depth].position], names)
    if is_leaf:
        return _Branch(equations, [names.get(a, a) for a in path.outputs], path.error)  # type: ignore[arg-type]
    no, yes = (
        _subtree(trace, [p for p in paths if p.forks[depth].answer is answer], depth + 1, prefix + equations)
        for answer in (False, True)
    )
    condition = path.forks[depth].condition
    rest = _joined(trace, names.get(condition, condition), no, yes)
    return rest._replace(equations=equations + rest.equations)


def merge(trace: RegionTrace, paths: Sequence[Path]) -> list[Any]:
    """Record the paths as one computation. Gives the outputs of whichever path is taken."""
    cells = list(dict.fromkeys([cell for path in paths for cell in path.states]))
    for path in paths:
        path.outputs = [*[trace.atom(path.states.get(c, trace.scope.read(c)).value) for c in cells], *path.outputs]
    equations, outputs, _ = _subtree(trace, paths, 0, [])
    trace.extend(equations)
    for cell, value in zip(cells, outputs, strict=False):
        trace.scope.write(cell, trace.tracer(value))
    return list(map(trace.tracer, outputs[len(cells) :]))


def finished(trace: RegionTrace, results: Sequence[Any]) -> tuple[Program, list[Any]]:
    """`trace.finish`, which refuses a value from a discarded run. An object that fad cannot see into may keep one."""
    program, captured = trace.finish(results)
    if not set(program.inputs).issuperset(free_variables(program.equations, program.outputs)):
        raise Obstacle("it keeps a traced value in an object that fad cannot see into")
    return program, captured
