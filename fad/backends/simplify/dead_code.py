"""One backward walk that drops what no output needs, down to single operands and results of loops and branches.

Effects stay. So does the index check of a dropped gather or scatter, unless another equation makes the same check:
an index that NumPy rejects must not be accepted because only the derivative was asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import compress

import numpy as np

from fad.backends.simplify.rules import INDEXED
from fad.core.primitive import PRIMITIVES
from fad.core.program import Atom, Equation, Literal, Program, Type, Var

_TESTS = ("cholesky", "inv")  # called for their errors alone, to learn whether a matrix is definite or invertible


def remove_dead_code(program: Program) -> Program:
    return _prune(program, [True] * len(program.outputs))[0]


def _prune(program: Program, wanted: Sequence[bool]) -> tuple[Program, list[bool]]:
    """The program with only the wanted outputs, and which of its inputs it then reads."""
    outputs = list(compress(program.outputs, wanted))
    needed = set(outputs)
    checked: set[tuple[Atom, int]] = set()
    kept: list[Equation] = []
    for equation in reversed(program.equations):
        name = equation.primitive.name
        used = [v in needed for v in equation.outputs]
        if name in _CONTROL_FLOW:
            replacements = _CONTROL_FLOW[name](equation, used)
        elif any(used) or equation.has_effect or name in _TESTS:
            replacements = [equation]
        else:
            replacements = [_check(i, n, axis) for i, n, axis in _index_checks(equation) if (i, n) not in checked]
        if replacements:
            checked.update((index, length) for index, length, _ in _index_checks(equation))
        for replacement in replacements:
            needed.update(replacement.inputs)
        kept += replacements
    return Program(program.inputs, kept[::-1], outputs), [v in needed for v in program.inputs]


def _index_checks(equation: Equation) -> Iterator[tuple[Atom, int, int]]:
    """Each index operand that may be out of range, with its axis's length and number."""
    if equation.primitive.name not in INDEXED:
        return
    indices = equation.inputs[INDEXED[equation.primitive.name] :]
    if all(index.type.size for index in indices):
        for index, axis in zip(indices, equation.params["axes"]):
            length = equation.inputs[0].type.shape[axis]
            if not (isinstance(index, Literal) and -length <= index.value.min() and index.value.max() < length):
                yield index, length, axis


def _check(index: Atom, length: int, axis: int) -> Equation:
    """A gather that raises the same IndexError, but needs no data."""
    blank = Literal(np.broadcast_to(np.False_, (1,) * axis + (length,)))
    result = Var(Type(index.type.shape + (1,) * axis, blank.type.dtype))
    return Equation(PRIMITIVES["gather"], (blank, index), (result,), {"axes": (axis,)})


def _with_inputs(program: Program, kept: Sequence[bool]) -> Program:
    return Program(list(compress(program.inputs, kept)), program.equations, program.outputs)


def _either(a: Sequence[bool], b: Sequence[bool]) -> list[bool]:
    return [x or y for x, y in zip(a, b)]


def _narrowed(equation: Equation, inputs: Sequence[bool], outputs: Sequence[bool], **params: object) -> list[Equation]:
    operands, results = tuple(compress(equation.inputs, inputs)), tuple(compress(equation.outputs, outputs))
    return [Equation(equation.primitive, operands, results, {**equation.params, **params})]


def _prune_loop(body: Program, n_consts: int, carried: list[bool], stacked: list[bool]) -> tuple[Program, list[bool]]:
    """Prune a loop's body, keeping as well each carry that it reads. Returns the inputs that it must take."""
    carries = slice(n_consts, n_consts + len(carried))
    while True:
        pruned, read = _prune(body, carried + stacked)
        read[carries] = _either(read[carries], carried)
        if read[carries] == carried:
            return pruned, read
        carried = read[carries]


def _scan(equation: Equation, used: list[bool]) -> list[Equation]:
    n_consts, n_carry = equation.params["n_consts"], equation.params["n_carry"]
    body, read = _prune_loop(equation.params["body"], n_consts, used[:n_carry], used[n_carry:])
    if not (any(used) or body.equations):
        return []
    carried = read[n_consts : n_consts + n_carry]
    counts = {"n_consts": sum(read[:n_consts]), "n_carry": sum(carried)}
    return _narrowed(equation, read, carried + used[n_carry:], body=_with_inputs(body, read), **counts)


def _while(equation: Equation, used: list[bool]) -> list[Equation]:
    n_consts, test, body = (equation.params[name] for name in ("n_consts", "test", "body"))
    if not (any(used) or _prune(body, used)[0].equations or _prune(test, [False])[0].equations):
        return []
    test, tested = _prune(test, [True])
    body, read = _prune_loop(body, n_consts, _either(used, tested[n_consts:]), [])
    read = _either(read, tested)
    programs = {"test": _with_inputs(test, read), "body": _with_inputs(body, read)}
    return _narrowed(equation, read, read[n_consts:], n_consts=sum(read[:n_consts]), **programs)


def _cond(equation: Equation, used: list[bool]) -> list[Equation]:
    branches, reads = zip(*(_prune(branch, used) for branch in equation.params["branches"]))
    if not (any(used) or any(branch.equations for branch in branches)):
        return []
    read = _either(*reads)
    return _narrowed(equation, [True, *read], used, branches=tuple(_with_inputs(b, read) for b in branches))


_CONTROL_FLOW: dict[str, Callable[[Equation, list[bool]], list[Equation]]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
