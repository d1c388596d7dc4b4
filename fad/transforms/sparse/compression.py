"""A derivative as a linear program: its pattern, and its entries from one product for each colour.

This runs while `jit` traces, so the analysis is done once, and the products are compiled along with its guards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fad.backends.passes import simplify
from fad.core.arrays import Array, ArrayLike
from fad.core.interpreter import evaluate
from fad.core.ir import Program, Type, Var, all_equations, type_of
from fad.core.signature import split_numbers
from fad.core.staging import StagingTrace
from fad.core.tracing import concrete
from fad.core.values import is_inexact
from fad.primitives.elementwise import as_dtype
from fad.primitives.gather import gather
from fad.primitives.movement import concatenate, reshaped
from fad.primitives.rules import zeros
from fad.transforms.arguments import private_value, standing_for
from fad.transforms.autodiff.jacobians import in_chunks, spans
from fad.transforms.batching.trace import BatchTrace
from fad.transforms.control.rules import vjp_program
from fad.transforms.sparse.colouring import colour
from fad.transforms.sparse.dependence import find_pattern, index_sources
from fad.transforms.special_points.compiled import repeat_inspections

_Product = Callable[[list[Array]], Sequence[Array | None]]


class LinearMap:
    """A program that is linear in its last inputs, and the `fixed` values of the others."""

    def __init__(self, program: Program, fixed: Sequence[Array]) -> None:
        self.program, self.fixed = program, fixed
        self.domain, self.codomain = program.input_types[len(fixed) :], program.output_types

    @classmethod
    def recorded(cls, record: Callable[..., Sequence[Array]], arguments: Any, name: str) -> LinearMap:
        """`record(trace, *arguments)` adds the linear inputs to the trace, and returns the results."""
        numbers, skeleton = split_numbers(arguments)
        values = [private_value(x) for x in numbers]
        with StagingTrace(name) as trace:
            # Plain arguments become inputs too, or their zeros would be taken for structural zeros.
            inputs = [standing_for(trace.new_input(type_of(v), v), x) for v, x in zip(values, numbers, strict=True)]
            program, captured = trace.finish(record(trace, *skeleton.filled(inputs)))
        linear = cls(simplify(program), [*captured, *values])
        repeat_inspections(program, [*linear.fixed, *map(zeros, linear.domain)])
        return linear

    def pattern(self) -> csr_array:
        """The sparsity pattern. Arguments used as indices or bounds count as constants, behind a guard."""
        sources = index_sources(self.program)
        known: dict[Var, Any] = {
            var: concrete(x)
            for var, x in zip(self.program.inputs, self.fixed)
            if var in sources and not is_inexact(var.type)
        }
        return find_pattern(self.program, len(self.fixed), known)[0]

    def apply(self, vectors: list[Array]) -> list[Array]:
        return evaluate(self.program, [*self.fixed, *vectors])

    def apply_transpose(self, vectors: list[Array]) -> list[Array | None]:
        n = len(self.fixed)
        needs_grad = (False,) * n + (True,) * len(self.domain)
        return vjp_program(self.program, [*self.fixed, *map(zeros, self.domain)], needs_grad, vectors)[n:]

    def check_guards(self) -> None:
        """Run the program for its guards alone. The pattern depends on them, even where no product is needed."""
        self.apply([zeros(t) for t in self.domain])

    def has_transpose(self) -> bool:
        """False if the map calls an untraceable routine, or has a complex result, which would need two products."""
        varying = set(self.program.inputs[len(self.fixed) :])
        for equation in self.program.equations:
            if not varying.isdisjoint(equation.inputs):
                varying.update(equation.outputs)
                if any(e.primitive.name == "callback" for e in all_equations(Program([], [equation], []))):
                    return False
        return all(t.dtype.kind == "f" for t in self.codomain)

    def entries(self, pattern: csr_array, transpose: _Product | None) -> Array:
        """The matrix's entries at the pattern's nonzeros, in CSR order."""
        (m, n), dtype = pattern.shape, np.result_type(*[t.dtype for t in (*self.domain, *self.codomain)], np.float32)
        colouring = colour(pattern, two_sided=transpose is not None)
        rows, columns = np.arange(m).repeat(np.diff(pattern.indptr)), pattern.indices
        tables = self._products(self.apply, colouring.columns, self.domain, self.codomain, dtype)
        if not tables:
            self.check_guards()
        places = colouring.columns[columns].astype(np.int64) * m + rows
        if transpose is not None and colouring.from_row.any():
            row_places = sum(table.size for table in tables) + colouring.rows[rows].astype(np.int64) * n + columns
            places = np.where(colouring.from_row, row_places, places)
            tables += self._products(transpose, colouring.rows, self.codomain, self.domain, dtype)
        return gather(concatenate(*tables, axis=0), places, axes=(0,)) if tables else np.empty(0, dtype)

    def _products(
        self, product: _Product, colours: np.ndarray, domain: list[Type], codomain: list[Type], dtype: np.dtype[Any]
    ) -> list[Array]:
        """The product for each colour, all laid end to end; nothing if there is no colour."""
        count = int(colours.max(initial=-1)) + 1
        if not count:
            return []
        parts = [colours[a:b].reshape(t.shape)[()] for t, a, b in spans(domain)]

        def of_colours(trace: BatchTrace, start: ArrayLike) -> Sequence[Array | None]:
            number = trace.wrap(as_dtype(np.arange(trace.size) + start, colours.dtype))
            return product([as_dtype(number == part, t.dtype) for part, t in zip(parts, domain, strict=True)])

        sizes = (v.type.size for e in all_equations(self.program) for v in e.outputs)
        images = in_chunks(of_colours, count, codomain, max([len(colours), *sizes]))
        flat = [as_dtype(reshaped(x, (count, t.size)), dtype) for x, t in zip(images, codomain, strict=True)]
        return [reshaped(concatenate(*flat, axis=1), (count * sum(t.size for t in codomain),))]
