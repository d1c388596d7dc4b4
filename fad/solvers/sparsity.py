"""The Jacobian of a solver's function as a sparse matrix. This module needs SciPy."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from fad.backends.passes import simplify
from fad.core.arrays import Array
from fad.core.ir import Program
from fad.core.values import is_inexact
from fad.solvers.solving import jacobian_of, program_of, pushforward_program
from fad.transforms.sparse.compression import LinearMap
from fad.transforms.sparse.dependence import find_pattern, index_sources

_ENTRIES_PER_ROW = 200  # on average, beyond which a pattern counts as dense
_AFFORDABLE = 2000**2  # the entries of the largest dense matrix that is formed by choice


class Sparsity:
    """Where the Jacobian of a program's only result, with respect to its input at `position`, is not zero."""

    def __init__(self, program: Program, position: int) -> None:
        self.program, self.position = program, position % len(program.inputs)
        self._linear = simplify(pushforward_program(program, self.position))
        sources = index_sources(self._linear)
        self.indices = [i for i, v in enumerate(self._linear.inputs) if v in sources and not is_inexact(v.type)]
        """The inputs whose values decide the pattern."""

    def pattern(self, known: Mapping[int, Array]) -> tuple[sparse.csr_array, bool]:
        """The pattern, given any of the `indices`, and whether it is complete.

        Of a large matrix that is dense, it holds the diagonal and the local couplings: those that pass through no long
        sum. Entries that are computed for such a pattern are approximate, which is enough for a preconditioner.
        """
        shape = self.program.output_types[0].size, self.program.input_types[self.position].size
        values = {self._linear.inputs[i]: x for i, x in known.items()}
        most = min(_ENTRIES_PER_ROW * max(shape), shape[0] * shape[1] // 8)
        pattern, complete = find_pattern(self._linear, len(self.program.inputs), values, most)
        if complete:
            return pattern, True
        if shape[0] * shape[1] <= _AFFORDABLE or shape[0] != shape[1]:
            return sparse.csr_array(np.ones(shape, bool)), True
        return (pattern + sparse.eye_array(shape[0], dtype=bool)).tocsr(), False

    def entries(self, pattern: sparse.csr_array) -> Program:
        """A program with the same inputs, which computes the entries of the `pattern` in CSR order."""

        def of(*args: Array) -> list[Array]:
            if pattern.nnz == pattern.shape[0] * pattern.shape[1] and pattern.shape[0] >= pattern.shape[1]:
                return [jacobian_of(self.program, args, self.position).ravel()]
            linear = LinearMap(self._linear, args)
            return [linear.entries(pattern, linear.apply_transpose if linear.has_transpose() else None)]

        return program_of(of, self.program.input_types)
