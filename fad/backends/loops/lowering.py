"""Turns a program's equations into nodes, and its blocks into steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import override

from fad.backends.loops import compounds
from fad.backends.loops.affine import Shape, contiguous, factor_of
from fad.backends.loops.cumulative import cumulative
from fad.backends.loops.graph import SHORT, Graph, is_arange
from fad.backends.loops.nodes import BOOL, Constant, Map, Node
from fad.backends.loops.plan import Branch, Buffer, HostCall, Kernel, Step, Strided, While
from fad.backends.loops.schedule import schedule
from fad.backends.loops.small_matrices import lower_small
from fad.core.errors import GuardFailed
from fad.core.ir import Atom, Equation, Literal, Program, Type
from fad.primitives.control import (
    CondParams,
    ControlParams,
    ScanParams,
    WhileParams,
    control_params,
)
from fad.primitives.cumulative import EXTREMES
from fad.primitives.summation import LONGEST_RUN, is_too_long, outer_terms
from fad.primitives.writes import Write

_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "any": "maximum", "all": "minimum"}
_ACCUMULATED = ("add", "multiply", "maximum", "minimum", "fmax", "fmin", "logaddexp")
INLINE_PRODUCT = 128**3  # multiplications in the largest matrix product that is not worth a call to BLAS
_COMPLEX_TOTALS = frozenset(
    {"sum", "prod", "matmul", "convolve", "add_slice", "scatter_add", "cumsum", "recurrence", "accumulate"}
)
_DOUBLE = np.dtype(np.float64)
_MANY_TERMS = 32 * LONGEST_RUN  # in one sum of a kernel, beyond which double precision is worth its cost
_MANY_WINDOWS = 20
_TINY_SIZES = (16, 9)
_SCALAR_BUDGET = 3000  # scalar ops that compile in about the time of a few loops

Routines = Callable[["Block", Equation, list[Node]], Sequence[Node] | None]


@dataclass(frozen=True)
class Target:
    """What a back end's kernels can compute. Anything else becomes a host call (a call back into NumPy).

    Ops that only move data need no arithmetic, so kernels do them for any dtype. A complex dtype is not listed:
    it is computed wherever its parts are and `computes` agrees.
    """

    dtypes: frozenset[np.dtype[Any]]
    computes: Callable[[str, list[np.dtype[Any]]], bool]  # whether it has an elementwise op, given the name and dtypes
    # its own rewrite of a kernel, before memory is planned
    tune: Callable[[Kernel], list[Step]] = lambda kernel: [kernel]
    inline_product: int = INLINE_PRODUCT
    most_taps: float = 64  # in a convolution of two vectors, beyond which the host is quicker
    sequential: bool = False  # whether an iteration of an ordered kernel may load what the previous one stored
    # the results of an equation, if the target has a routine for it to call by address
    library: Routines = lambda block, equation, operands: None
    last_resort: Routines = lambda block, equation, operands: None  # the same, where a decomposition would be better


class Block(Graph):
    """The nodes of a program, a loop's body or a branch."""

    def __init__(self, target: Target, program: Program) -> None:
        super().__init__(_tiny_size(program))
        self.target = target
        self._crowded = _crowded_windows(program)
        self.uses_host = False  # whether some equation has neither a kernel nor a routine of `library`

    def run(self, program: Program, inputs: Sequence[Node]) -> list[Node]:
        nodes: dict[Atom, Node] = dict(zip(program.inputs, inputs))

        def node_of(atom: Atom) -> Node:
            if isinstance(atom, Literal) and atom not in nodes:
                nodes[atom] = self.literal(atom.value)
            return nodes[atom]

        for equation in program.equations:
            nodes.update(zip(equation.outputs, self._lower(equation, [node_of(atom) for atom in equation.inputs])))
        return [node_of(atom) for atom in program.outputs]

    def _has_arithmetic(self, dtype: np.dtype[Any]) -> bool:
        target = self.target
        return dtype in target.dtypes or (_part_of(dtype) in target.dtypes and target.computes("multiply", [dtype] * 2))

    def _needs_double(self, x: Node, terms: int, limit: int) -> bool:
        """Whether a sum of so many terms like `x` should be, and can be, taken in double precision."""
        return is_too_long(terms, x.dtype, limit) and _DOUBLE in self.target.dtypes

    def _cast(self, x: Node, dtype: np.dtype[Any] | None = None) -> Node:
        """`x` in this dtype, or else in double precision."""
        return self.map("cast", x, dtype=np.promote_types(x.dtype, _DOUBLE) if dtype is None else dtype)

    @override
    def reduce(self, name: str, x: Node, axes: Sequence[int], alone: bool = False) -> Node:
        """A kernel adds pairwise only in the loops that it puts innermost, which outer axes may not be."""
        if name == "add" and self._needs_double(x, outer_terms(x.shape, tuple(axes)), _MANY_TERMS):
            return self._cast(super().reduce(name, self._cast(x), axes, alone), x.dtype)
        return super().reduce(name, x, axes, alone)

    def _lower(self, equation: Equation, operands: list[Node]) -> Sequence[Node]:
        name, params = equation.primitive.name, equation.params
        if name in ("stop_gradient", "barrier"):
            return operands
        if "inline" in params:
            return self.run(params["inline"], operands)
        if name == "guard":
            expected = self.literal(np.asarray(params["expected"], operands[0].dtype))
            equal = self.map("equal", operands[0], expected, dtype=BOOL)
            self.check(self.reduce_all("minimum", equal), lambda _: GuardFailed())
            return []
        if name == "check" and len(operands) == 1 and operands[0].dtype == BOOL:
            self.check(self.reduce_all("minimum", operands[0]), lambda _: params["error"](params["message"]))
            return []
        match control_params(equation):
            case ScanParams() as scan:
                return self._scan(operands, scan)
            case WhileParams() as loop:
                return self._while(operands, loop)
            case CondParams(branches):
                return self._cond(equation, operands, branches)
        if name == "confirmed":
            return self._confirmed(equation, operands)
        types = [v.type for v in equation.outputs]
        if (
            types
            and self._has_arithmetic(types[0].dtype)
            and (small := lower_small(self, name, operands, types, params))
        ):
            return small
        if (results := self.target.library(self, equation, operands)) is not None:
            return results
        if not equation.primitive.multiple:
            result = self._array(equation, operands, equation.outputs[0].type)
            if result is not None:
                return [result]
        if (results := self.target.last_resort(self, equation, operands)) is not None:
            self.uses_host = True
            return results
        return self._on_host(equation, operands)

    def _array(self, equation: Equation, operands: list[Node], type: Type) -> Node | None:
        """The one result of an equation, if kernels can compute it."""
        name, params, dtypes = equation.primitive.name, equation.params, self.target.dtypes
        native = type.dtype in dtypes and all(x.dtype in dtypes for x in operands)
        if not native and {_part_of(type.dtype), *(_part_of(x.dtype) for x in operands)} <= dtypes:  # some are complex
            accumulates = name in _COMPLEX_TOTALS and self._has_arithmetic(type.dtype)
            native = equation.primitive.elementwise or (accumulates and params.get("ufunc") not in EXTREMES)
        if name in ("gather", "scatter") or (name == "scatter_add" and native):
            return self._indexed(name, operands, params["axes"], type.shape)
        if 0 in type.shape and not equation.primitive.effect:
            return self.zeros(*type)
        if equation.primitive.elementwise:
            native = native and self.target.computes(name, [x.dtype for x in operands])
            return self.add(Map(*type, tuple(operands), name=name)) if native else None
        if native and equation.outputs[0] in self._crowded:
            x, combine = (self.zeros(*type), None) if name == "embed" else (operands[0], "add")
            return self.write_in_place(x, operands[-1], params["index"], combine)
        match name:
            case "reshape" | "broadcast":
                return getattr(self, name)(operands[0], type.shape)
            case "transpose" | "roll" | "slice":
                return getattr(self, name)(operands[0], **params)
            case "concatenate":
                return self.concatenate(operands, params["axis"])
            case "embed":
                return self.write_slice(self.zeros(*type), operands[0], params["index"])
            case "set_slice":
                return self.write_slice(operands[0], operands[1], params["index"])
        return self._computed(name, operands, params, type.shape) if native and operands else None

    def _computed(self, name: str, operands: list[Node], params: Mapping[str, Any], shape: Shape) -> Node | None:
        """The result of a primitive that does arithmetic, on dtypes that the target has."""
        x, target, absorbing = operands[0], self.target, params.get("absorbing")
        match name:
            case "add_slice":
                return self.write_slice(x, operands[1], params["index"], "add")
            case "argmax" | "argmin":
                return compounds.first_extreme(self, _REDUCTIONS[name[3:]], x, params["axis"])
            case "matmul":
                return compounds.matmul(self, x, operands[1], shape, target.inline_product, absorbing)
            case "sparse_matmul":
                return compounds.sparse_matmul(self, x, operands[1:], shape, params["transposed"], absorbing)
            case "convolve":
                return compounds.convolve(self, x, operands[1], params["window"], shape, target.most_taps, absorbing)
            case "searchsorted" if len(x.shape) == 1:
                return compounds.searchsorted(self, x, operands[1], params["side"])
            case "cumsum" if target.sequential:
                if params["reverse"] and self._needs_double(x, shape[-1], LONGEST_RUN):
                    return self._cast(cumulative(self, "add", self._cast(x), reverse=True), x.dtype)
                return cumulative(self, "add", x, reverse=params["reverse"])
            case "recurrence" if target.sequential:
                return cumulative(self, "add", operands[1], links=x, reverse=params["reverse"])
            case "accumulate" if target.sequential and (op := params["ufunc"].__name__) in _ACCUMULATED:
                return cumulative(self, op, x) if target.computes(op, [x.dtype]) else None
        return self.reduce(_REDUCTIONS[name], x, params["axes"]) if name in _REDUCTIONS else None

    def _on_host(self, equation: Equation, operands: list[Node]) -> list[Node]:
        if equation.primitive.name == "matmul":
            operands = [x if self._suits_blas(x) else self.map("copy", x) for x in operands]
        layouts = [self.layout(x) for x in operands]
        types = [v.type for v in equation.outputs]

        def make(inputs: list[Buffer], results: list[Buffer]) -> Step:
            arrays = [Strided(b, x.shape, offset) for b, x, (_, offset) in zip(inputs, operands, layouts)]
            return HostCall(
                equation, arrays, [Strided(b, t.shape, contiguous(t.shape)) for b, t in zip(results, types)]
            )

        self.uses_host = True
        return self.call(make, [base for base, _ in layouts], types)

    def _confirmed(self, equation: Equation, operands: list[Node]) -> list[Node]:
        count, primitive, params = (equation.params[key] for key in ("count", "primitive", "params"))
        original = Equation(primitive, equation.inputs[1 + count :], equation.outputs, dict(params))
        return self.confirmed(original, operands[0], operands[1 : 1 + count], operands[1 + count :])

    def confirmed(self, original: Equation, sound: Node, results: list[Node], given: list[Node]) -> list[Node]:
        """The results of `original` on `given`. The host computes them again, in the same memory, unless `sound`."""
        count = len(results)
        layouts = [*map(self.dense_layout, results), *map(self.layout, given)]

        def make(inputs: list[Buffer], _: list[Buffer]) -> Step:
            arrays = [Strided(b, x.shape, offset) for b, x, (_, offset) in zip(inputs, results + given, layouts)]
            return Branch(inputs[-1], [HostCall(original, arrays[count:], arrays[:count], rare=True)], [])

        bases = [base for base, _ in layouts]
        after = self.call(make, [*bases, sound], [Type(x.shape, x.dtype) for x in bases[:count]], taken=count)
        return [self.read(base, x.shape, offset) for base, x, (_, offset) in zip(after, results, layouts)]

    def _suits_blas(self, x: Node) -> bool:
        """Whether the matrices of `x` are row-major or column-major. NumPy multiplies any others slowly."""
        offset = self.layout(x)[1]
        axes = sorted((factor_of(offset, axis), n) for axis, n in list(enumerate(x.shape))[-2:] if n > 1)
        return not axes or (axes[0][0] == 1 and (len(axes) == 1 or axes[1][0] >= axes[0][1]))

    def _indexed(self, name: str, operands: list[Node], axes: Sequence[int], shape: Shape) -> Node:
        x, indices = operands[0], operands[-len(axes) :]
        if all(index.size for index in indices):
            indices = [self.checked(index, axis, x.shape[axis]) for index, axis in zip(indices, axes)]
        if name == "gather":
            return self.gather(x, axes, indices, shape)
        v = operands[1]
        if name == "scatter":
            return self.scatter(x, v, axes, indices, None)
        # All the terms may go to one position. Copying the array is cheap if it is much smaller than they are.
        terms = math.prod(np.broadcast_shapes(*[index.shape for index in indices]))
        if self._needs_double(x, terms, LONGEST_RUN if 8 * x.size <= v.size else _MANY_TERMS):
            return self._cast(self.scatter(self._cast(x), self._cast(v), axes, indices, "add"), x.dtype)
        return self.scatter(x, v, axes, indices, "add")

    # Control flow

    def _in_memory(self, operands: Sequence[Node]) -> list[Node]:
        """What must be in memory for an inner block to read `operands`."""
        return [self.layout(x)[0] if isinstance(x, Constant) else self.memory(x) for x in operands]

    def _inherit(self, outer: Sequence[Node], buffers: Sequence[Buffer]) -> list[Node]:
        return [
            self.constant(x.value, x.shape)
            if isinstance(x, Constant)
            else self.source(buffer, x.shape, bounds=self.bounds.of(x))
            for x, buffer in zip(outer, buffers)
        ]

    def _loop(
        self,
        body: Program,
        carry: list[Node],
        fixed: list[Node],
        step: Callable[[Block, list[Node], list[Node]], list[Node]],
        iterations: int | None = None,
    ) -> list[Node]:
        """While `carry[0]`, replace the carry by `step(block, carry, fixed)`."""

        def make(buffers: list[Buffer], results: list[Buffer]) -> Step:
            block = Block(self.target, body)
            before = [block.source(buffer, x.shape, owned=True) for buffer, x in zip(results, carry)]
            after = step(block, before, block._inherit(fixed, buffers[len(carry) :]))
            return While(results[0], schedule(block, after, results, read=True, flag=results[0]), results, iterations)

        operands = [*map(self.memory, carry), *self._in_memory(fixed)]
        return self.call(make, operands, [Type(x.shape, x.dtype) for x in carry], taken=len(carry))[1:]

    def _while(self, operands: list[Node], params: WhileParams) -> list[Node]:
        def step(block: Block, carry: list[Node], consts: list[Node]) -> list[Node]:
            after = block.run(params.body, consts + carry[1:])
            return block.run(params.test, consts + after) + after

        consts, carry = params.split(operands)
        return self._loop(params.body, self.run(params.test, operands) + carry, consts, step)

    def _scan(self, operands: list[Node], params: ScanParams) -> list[Node]:
        """A loop that carries its own counter, gathers a row of each input and scatters one of each output."""
        body, length, reverse, n_consts, n_carry, counted = params
        saved: Sequence[Any] = body.outputs[n_carry:]

        def step(block: Block, carry: list[Node], fixed: list[Node]) -> list[Node]:
            row, state, stacks = carry[1], carry[2 : 2 + n_carry], carry[2 + n_carry :]
            block.bounds.assume(row, (0, length - 1))
            rows = [row if is_arange(x) else block.gather(x, [0], [row], x.shape[1:]) for x in fixed[n_consts:-1]]
            given = dict(zip(body.inputs, inputs := fixed[:n_consts] + state + rows))
            # An input is saved before the body runs, so that the body may still overwrite it.
            stacks = [
                block.scatter(ys, given[y], [0], [row], None) if y in given else ys for ys, y in zip(stacks, saved)
            ]
            results = block.run(body, inputs)
            stacks = [
                ys if y in given else block.scatter(ys, x, [0], [row], None)
                for ys, y, x in zip(stacks, saved, results[n_carry:])
            ]
            following = block.map("add", row, block.constant(np.int64(-1 if reverse else 1)))
            return [block.map("not_equal", row, fixed[-1], dtype=BOOL), following, *results[:n_carry], *stacks]

        zero, more, last = (self.constant(x) for x in (np.int64(0), np.bool_(length > 0), np.int64(length - 1)))
        if counted:  # the count is clamped, so that no row is out of bounds whatever it is
            count = self.map("clamp", operands[-1], self.constant(np.int64(length)))
            more, last = (
                self.map("greater", count, zero, dtype=BOOL),
                self.map("add", count, self.constant(np.int64(-1))),
            )
        first, last = (last, zero) if reverse else (zero, last)
        stacks = [self.add(Node(*t)) for t in params.output_types[n_carry:]]
        consts, carry, xs = params.split(operands)
        return self._loop(
            body, [more, first, *carry, *stacks], [*consts, *xs, last], step, None if counted else length
        )[1:]

    def _cond(self, equation: Equation, operands: list[Node], branches: Sequence[Program]) -> list[Node]:
        """Lower a `cond`. A result reuses an operand's memory if both branches only write into it or pass it on."""
        predicate, *operands = operands
        takers = {
            j: k for k, (j, other) in enumerate(zip(*map(_written_inputs, branches))) if j is not None and j == other
        }
        order = [*takers.values(), *(k for k in range(len(equation.outputs)) if k not in takers.values())]
        read = [j for j in range(len(operands)) if j not in takers]

        def make(buffers: list[Buffer], results: list[Buffer]) -> Step:
            blocks = []
            for branch in branches:
                block = Block(self.target, branch)
                inputs = dict(zip(read, block._inherit([operands[j] for j in read], buffers[len(takers) :])))
                inputs |= {j: block.source(b, operands[j].shape, owned=True) for j, b in zip(takers, buffers)}
                outputs = block.run(branch, [inputs[j] for j in range(len(operands))])
                blocks.append(schedule(block, [outputs[k] for k in order], results, read=bool(takers)))
            return Branch(buffers[-1], *blocks)

        given = [self.memory(operands[j]) for j in takers] + self._in_memory([*(operands[j] for j in read), predicate])
        results = dict(zip(order, self.call(make, given, [equation.outputs[k].type for k in order], len(takers))))
        return [results[k] for k in range(len(order))]


def _part_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _bodies(control: ControlParams) -> Sequence[Program]:
    return control.branches if isinstance(control, CondParams) else [control.body]


def _written_inputs(program: Program) -> list[int | None]:
    """For each output, the input that it is an updated version of, if any."""
    origins: dict[Atom, int] = {v: number for number, v in enumerate(program.inputs)}
    for equation in program.equations:
        if isinstance(equation.primitive, Write) and equation.inputs[0] in origins:
            origins[equation.outputs[0]] = origins[equation.inputs[0]]
        elif (control := control_params(equation)) is not None:
            for result, (j, *others) in zip(equation.outputs, zip(*map(_written_inputs, _bodies(control)))):
                if j is not None and {j} >= {*others} and equation.inputs[control.consts.start + j] in origins:
                    origins[result] = origins[equation.inputs[control.consts.start + j]]
    return [origins.get(atom) for atom in program.outputs]


def _crowded_windows(program: Program) -> set[Atom]:
    """The results along each long chain that adds different arrays into windows, as in the gradient of a convolution.

    Fused, the windows' edges would cut a kernel into a great many nests. In place, all the sums share one short kernel.
    """
    chains: dict[Atom, list[Equation]] = {}
    for equation in program.equations:
        if equation.primitive.name in ("embed", "add_slice"):
            chain = chains.pop(equation.inputs[0], []) if equation.primitive.name == "add_slice" else []
            chain.append(equation)
            chains[equation.outputs[0]] = chain
    return {
        equation.outputs[0]
        for chain in chains.values()
        if len({e.inputs[-1] for e in chain}) > _MANY_WINDOWS
        if any(len({*spans}) > 3 for spans in zip(*(e.params["index"] for e in chain)))
        for equation in chain
        if equation.outputs[0].type.size > _TINY_SIZES[0]
    }


def _tiny_size(program: Program) -> int:
    """The size up to which arrays are unrolled into scalars, chosen so that the program still compiles quickly."""
    sizes = [v.type.size for equation in program.equations for v in equation.outputs]
    return next((tiny for tiny in _TINY_SIZES if sum(n for n in sizes if SHORT < n <= tiny) <= _SCALAR_BUDGET), SHORT)
