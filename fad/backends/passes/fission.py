"""Loop fission: moves the matrix products that are no part of a scan's recurrence out of it.

A product with a few rows spends its time loading the other matrix, and is too short to share among threads. Two kinds
can be taken for all iterations at once. One has a constant factor, and another that depends only on the scanned arrays;
reverse mode recomputes such products. The other is a term of a constant's cotangent, which the carry only adds up.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from fad.backends.passes import simplify
from fad.backends.passes.dead_code import remove_dead_code
from fad.backends.passes.decomposing import staged
from fad.backends.passes.rewriter import can_hoist
from fad.core.arrays import Array
from fad.core.ir import Atom, Equation, Literal, Program, Type, Var, bytes_of
from fad.core.primitive import PRIMITIVES
from fad.primitives.control import ScanParams, control_params, scan_p
from fad.primitives.movement import reshaped
from fad.primitives.products import is_long_product, matmul, swapped

_LEAST_MATRIX = 16 * 16  # elements; a smaller one stays in registers or in the nearest cache
_MOST_ROWS = 128  # a product with more is efficient as it is
_LEAST_ITERATIONS = 4
_MOST_BYTES = 1 << 25  # of the further stacks that one scan may need


class _Term(NamedTuple):
    """A product that is added to the carry with this number, after transposing it if need be."""

    carry: int
    product: Equation
    transposed: bool


def move_products_out_of_scans(program: Program) -> Program:
    """`program` must be simplified already, and so is the result."""
    marked = _with_inline_programs(program)
    return program if marked is program else simplify(marked)


def _with_inline_programs(program: Program) -> Program:
    equations = []
    for equation in program.equations:
        if (control := control_params(equation)) is not None:
            bodies = tuple(map(_with_inline_programs, control.programs))
            if bodies != control.programs:
                control = control.with_programs(bodies, len(equation.inputs[control.consts]))
                equation = equation._replace(params=control._asdict())
            if isinstance(control, ScanParams) and (fission := _Fission(control)).moves_something:
                inline = staged("a scan's products", fission.run, [x.type for x in equation.inputs])
                equation = equation._replace(params={"inline": inline})
        equations.append(equation)
    is_same = all(new is old for new, old in zip(equations, program.equations))
    return program if is_same else Program(program.inputs, equations, program.outputs)


class _Fission:
    """The `parallel` values of a body depend on the scanned arrays, and not on the carry."""

    def __init__(self, params: ScanParams) -> None:
        self.params, body = params, params.body
        self.consts, self.parallel = set[Atom](body.inputs[params.consts]), set[Atom](params.split(body.inputs)[2])
        self.before: list[Equation] = []  # those that make the parallel values
        self.hoisted: list[Var] = []
        self.terms: list[_Term] = []
        self._spare_bytes = _MOST_BYTES
        if params.length >= _LEAST_ITERATIONS and not params.counted:  # a count leaves rows unused
            self._find_parallel_values()
            self._find_terms()
        self.moves_something = bool(self.hoisted or self.terms)

    def _is_fixed(self, x: Atom) -> bool:
        return isinstance(x, Literal) or x in self.consts

    def _can_stack(self, *values: Atom) -> bool:
        """Whether the memory for stacks of these is left. If so, it is now taken."""
        needed = sum(self.params.length * bytes_of(x) for x in values)
        fits = needed <= self._spare_bytes
        self._spare_bytes -= needed * fits
        return fits

    def _find_parallel_values(self) -> None:
        for equation in self.params.body.equations:
            primitive, types = equation.primitive, [v.type for v in equation.outputs]
            varying = [x for x in equation.inputs if not self._is_fixed(x)]
            if not varying or not self.parallel.issuperset(varying) or len(types) != 1:
                continue
            if primitive.effect or primitive.batch is None or not can_hoist(primitive, types):
                continue
            if primitive is matmul:
                if not self._repays_hoisting(equation) or not self._can_stack(*varying, *equation.outputs):
                    continue
                self.hoisted += equation.outputs
            elif self.params.length * types[0].size * types[0].dtype.itemsize > _MOST_BYTES:
                continue
            self.before.append(equation)
            self.parallel.update(equation.outputs)

    def _repays_hoisting(self, product: Equation) -> bool:
        a, b = product.inputs
        matrix, rows = (b.type, a.type) if self._is_fixed(b) else (a.type, b.type)
        if not (self._is_fixed(b) or (self._is_fixed(a) and rows.ndim == 1)) or matrix.ndim != 2:
            return False
        return matrix.dtype.char in "fd" and matrix.size >= _LEAST_MATRIX and rows.size <= _MOST_ROWS * rows.shape[-1]

    def _find_terms(self) -> None:
        body = self.params.body
        uses = collections.Counter([*body.outputs, *(x for equation in body.equations for x in equation.inputs)])
        private: dict[Atom, Equation]
        private = {e.outputs[0]: e for e in body.equations if len(e.outputs) == 1 and uses[e.outputs[0]] == 1}
        for number, (before, after) in enumerate(zip(body.inputs[self.params.carry], body.outputs)):
            if before.type.ndim != 2 or before.type.size < _LEAST_MATRIX or before.type.dtype.char not in "fd":
                continue
            addends = [after]
            for x in addends:
                if x in private and private[x].primitive.name == "add":
                    addends += private[x].inputs
            for x in addends if before in addends and uses[before] == 1 else ():
                transposed = x in private and private[x].primitive.name == "transpose"
                product = private.get(private[x].inputs[0] if transposed else x)
                if product and x.type == before.type and self._repays_sinking(product):
                    self.terms.append(_Term(number, product, transposed))

    def _repays_sinking(self, product: Equation) -> bool:
        """Only the products of derivatives are moved, since the user's own additions keep their order."""
        if product.primitive.name != "scale" and not (product.primitive is matmul and "absorbing" in product.params):
            return False
        a, b = (x.type for x in _factors(product))
        if (a.ndim, b.ndim) != (2, 2) or any(map(self._is_fixed, product.inputs)):
            return False
        is_product = product.primitive is matmul or a.shape[1] == b.shape[0] == 1
        is_long = is_long_product(Type((self.params.length * a.shape[1],), a.dtype))
        return is_product and not is_long and a.shape[1] <= _MOST_ROWS and self._can_stack(*product.inputs)

    def run(self, *operands: Array) -> list[Array]:
        """The results of the scan. What the new body computes in vain is left to dead code elimination."""
        params, body = self.params, self.params.body
        values: dict[Any, Array] = dict(zip(body.inputs, operands))
        factors = [x for term in self.terms for x in _factors(term.product)]
        wanted = [x for x in (*self.hoisted, *factors) if x in self.parallel]
        for equation in remove_dead_code(Program(body.inputs, self.before, wanted)).equations:
            self._run_on_stacks(equation, values)
        varying = [x for x in dict.fromkeys(factors) if x not in self.parallel]
        # Each term becomes -0, which additions drop. A left factor is stacked by its columns.
        zeros = {term.product.outputs[0] for term in self.terms}
        equations = [
            _negative_zeros(e.outputs[0]) if zeros.intersection(e.outputs) else e
            for e in body.equations
            if not any(v in self.hoisted for v in e.outputs)
        ]
        emitted = {(x, side): x for side in range(2) for x in factors[side::2] if x in varying}
        for x in [x for x, side in emitted if side == 0]:
            emitted[x, 0] = columns = Var(Type(x.type.shape[::-1], x.type.dtype))
            equations.append(Equation(PRIMITIVES["transpose"], (x,), (columns,), {"axes": (1, 0)}))
        shorter = Program([*body.inputs, *self.hoisted], equations, [*body.outputs, *emitted.values()])
        results = list(scan_p.apply([*operands, *(values[v] for v in self.hoisted)], params._replace(body=shorter)))
        stacks = dict(zip(emitted, results[len(body.outputs) :]))
        for carry, product, transposed in self.terms:
            a, b = _factors(product)
            left = stacks[a, 0] if a in varying else swapped(values[a])
            right = stacks[b, 1] if b in varying else values[b]
            left, right = (reshaped(x, (x.shape[0] * x.shape[1], x.shape[2])) for x in (left, right))
            total = matmul(swapped(left), right, absorbing=product.params.get("absorbing", (True, True)))
            results[carry] = results[carry] + (swapped(total) if transposed else total)
        return results[: len(body.outputs)]

    def _run_on_stacks(self, equation: Equation, values: dict[Any, Array]) -> None:
        assert equation.primitive.batch is not None
        args = [x.value if isinstance(x, Literal) else values[x] for x in equation.inputs]
        mapped = tuple([x in self.parallel for x in equation.inputs])
        values[equation.outputs[0]] = equation.primitive.batch(self.params.length, mapped, *args, **equation.params)


def _factors(product: Equation) -> Sequence[Atom]:
    """The left and the right one. An outer product is written as a `scale` of a column and a row, in either order."""
    a, b = product.inputs
    return (b, a) if product.primitive is not matmul and a.type.shape[:1] == (1,) else (a, b)


def _negative_zeros(result: Var) -> Equation:
    zero = Literal(result.type.dtype.type(-0.0))
    return Equation(PRIMITIVES["broadcast"], (zero,), (result,), {"shape": result.type.shape})
