"""Dead code elimination in one backward walk, down to single operands and results of loops and branches.

Effects stay. So does the index check of a dropped gather or scatter, unless another equation makes the same check:
an index that NumPy rejects must not be accepted because only the derivative was asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import compress

import numpy as np

from fad.backends.passes.algebra import INDEXED
from fad.core.ir import Atom, Equation, Literal, Program, Type, Var
from fad.primitives.control import (
    CondParams,
    ControlParams,
    ScanParams,
    WhileParams,
    control_params,
)
from fad.primitives.gather import gather
from fad.primitives.linalg.compiled import confirmed

_TESTS = ("cholesky", "inv")  # called for their errors alone, to learn whether a matrix is definite or invertible


def remove_dead_code(program: Program) -> Program:
    return _prune(program, [True] * len(program.outputs))[0]


def _prune(program: Program, used_outputs: Sequence[bool]) -> tuple[Program, list[bool]]:
    """The program with only the used outputs, and which of its inputs it then reads."""
    outputs = list(compress(program.outputs, used_outputs))
    needed = set(outputs)
    checked: set[tuple[Atom, int]] = set()
    kept: list[Equation] = []
    for equation in reversed(program.equations):
        name = (equation.params["primitive"] if equation.primitive is confirmed else equation.primitive).name
        used = [v in needed for v in equation.outputs]
        if (control := control_params(equation)) is not None:
            replacements = _CONTROL_FLOW[type(control)](equation, control, used)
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
    return Equation(gather, (blank, index), (result,), {"axes": (axis,)})


def _with_inputs(program: Program, kept: Sequence[bool]) -> Program:
    return Program(list(compress(program.inputs, kept)), program.equations, program.outputs)


def _either(a: Sequence[bool], b: Sequence[bool]) -> list[bool]:
    return [x or y for x, y in zip(a, b)]


def _narrowed(
    equation: Equation, inputs: Sequence[bool], outputs: Sequence[bool], params: ControlParams
) -> list[Equation]:
    operands, results = tuple(compress(equation.inputs, inputs)), tuple(compress(equation.outputs, outputs))
    return [Equation(equation.primitive, operands, results, params._asdict())]


def _prune_loop(
    params: ScanParams | WhileParams, carried: list[bool], stacked: list[bool]
) -> tuple[Program, list[bool]]:
    """Prune a loop's body, but keep each carry that it reads. Returns it, and which of its inputs it needs."""
    while True:
        pruned, read = _prune(params.body, carried + stacked)
        read[params.carry] = _either(read[params.carry], carried)
        if read[params.carry] == carried:
            return pruned, read
        carried = read[params.carry]


def _scan(equation: Equation, params: ScanParams, used: list[bool]) -> list[Equation]:
    used_ys = used[params.n_carry :]
    body, read = _prune_loop(params, used[: params.n_carry], used_ys)
    if not (any(used) or body.equations):
        return []
    consts, carried, _ = params.split(read)
    pruned = params._replace(body=_with_inputs(body, read), n_consts=sum(consts), n_carry=sum(carried))
    return _narrowed(equation, read + [True] * params.counted, carried + used_ys, pruned)


def _while(equation: Equation, params: WhileParams, used: list[bool]) -> list[Equation]:
    if not (any(used) or _prune(params.body, used)[0].equations or _prune(params.test, [False])[0].equations):
        return []
    test, tested = _prune(params.test, [True])
    body, read = _prune_loop(params, _either(used, tested[params.carry]), [])
    read = _either(read, tested)
    consts, carried = params.split(read)
    return _narrowed(
        equation, read, carried, WhileParams(sum(consts), _with_inputs(test, read), _with_inputs(body, read))
    )


def _cond(equation: Equation, params: CondParams, used: list[bool]) -> list[Equation]:
    branches, reads = zip(*(_prune(branch, used) for branch in params.branches))
    if not (any(used) or any(branch.equations for branch in branches)):
        return []
    read = _either(*reads)
    return _narrowed(equation, [True, *read], used, CondParams(tuple(_with_inputs(b, read) for b in branches)))


_CONTROL_FLOW: dict[type, Callable[..., list[Equation]]] = {ScanParams: _scan, WhileParams: _while, CondParams: _cond}
