"""A program's Jacobian on the host, and the linear systems that it makes, at any size. This module needs SciPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from fad.core.ir import Program
from fad.process.locks import cached_attribute
from fad.solvers.factorisation import Layout, Solve, factorised_dense, singular
from fad.solvers.host import Latest, on_host, untraced
from fad.solvers.solving import (
    MOST_DENSE,
    at,
    jacobian_program,
    largest,
    program_of,
    pullback_program,
    pushforward_program,
)
from fad.solvers.sparsity import Sparsity

_ROUNDS = [(linalg.bicgstab, {"maxiter": 600})] * 2 + [(linalg.gmres, {"restart": 100, "maxiter": 3})] * 3
_LAST_RESORT = 12_000  # unknowns, up to which a dense matrix is formed if no iteration converges

Product = Callable[[np.ndarray, bool], np.ndarray]
"""`product(v, transposed)`."""


class HostJacobian:
    """The Jacobian of a program's only result with respect to its last input. Both are vectors."""

    def __init__(self, program: Program) -> None:
        self.program, self.shape = program, (program.output_types[0].size, program.input_types[-1].size)
        self.is_small = self.shape[0] * self.shape[1] <= MOST_DENSE**2
        self._structures, self._solvers = Latest(), Latest()

    def __reduce__(self) -> tuple[Any, ...]:
        return HostJacobian, (self.program,)

    @cached_attribute
    def _sparsity(self) -> Sparsity:
        return untraced(Sparsity, self.program, -1)

    @cached_attribute
    def _pushforward(self) -> Program:
        return pushforward_program(self.program, len(self.program.inputs) - 1)

    @cached_attribute
    def _pullback(self) -> Program:
        return pullback_program(self.program)

    @cached_attribute
    def _dense(self) -> Program:
        if 2 * self.shape[0] >= self.shape[1]:
            return jacobian_program(self.program)
        types = self.program.input_types
        rows = jacobian_program(self._pullback)  # of the transposed map, which has a column for each of the few rows
        return program_of(lambda *args: [at(rows, *args, np.zeros(*self.program.output_types[0])).T], types)

    @cached_attribute
    def weighted_hessian(self) -> HostJacobian:
        """The Hessian of a weighted sum of the result. The weights come just before the last input."""
        *consts, x, weights = self._pullback.input_types
        return HostJacobian(program_of(lambda *a: [at(self._pullback, *a[:-2], a[-1], a[-2])], [*consts, weights, x]))

    def _structure(self, args: Sequence[Any]) -> tuple[Layout, bool, Program]:
        """The pattern, whether it is complete, and the program for its entries."""
        known = {i: np.array(args[i])[()] for i in self._sparsity.indices}

        def find() -> tuple[Layout, bool, Program]:
            pattern, complete = self._sparsity.pattern(known)
            return Layout(pattern), complete, self._sparsity.entries(pattern)

        return self._structures.of(list(known.values()), functools.partial(untraced, find))

    def dense(self, args: Sequence[Any]) -> np.ndarray:
        return on_host(self._dense, args)()

    def product(self, args: Sequence[Any]) -> Product:
        return lambda v, transposed: on_host(self._pullback if transposed else self._pushforward, args)(v)

    def matrix(self, args: Sequence[Any]) -> Any:
        """The Jacobian: dense if it is small, and otherwise sparse, or an operator if it has no sparse form."""
        if self.is_small:
            return self.dense(args)
        layout, complete, entries = self._structure(args)
        if complete:
            return layout.matrix(on_host(entries, args)())
        product = self.product(args)
        return linalg.LinearOperator(self.shape, lambda v: product(v, False), lambda v: product(v, True), dtype=float)

    def explicit(self, args: Sequence[Any]) -> sparse.csr_array:
        """The Jacobian in sparse storage, however many entries it has."""
        matrix = self.matrix(args)
        return sparse.csr_array(self.dense(args) if isinstance(matrix, linalg.LinearOperator) else matrix)

    def is_sparse(self, args: Sequence[Any]) -> bool:
        """Whether it is large and mostly zeros."""
        if self.is_small:
            return False
        layout, complete, _ = self._structure(args)
        return complete and 8 * layout.pattern.nnz <= self.shape[0] * self.shape[1]

    def solver(self, args: Sequence[Any]) -> Solve:
        """The solver of systems with the Jacobian at `args`. It is kept until one for another point is asked for."""
        return self._solvers.of(args, lambda: self._solver([np.array(x)[()] for x in args]))

    def _solver(self, args: Sequence[Any]) -> Solve:
        if self.is_small:
            return _dense_solver(self.dense(args))
        layout, complete, program = self._structure(args)
        entries = on_host(program, args)()
        if not np.isfinite(entries).all():
            return singular
        direct = functools.partial(layout.equilibrated, entries)
        if complete and not layout.fills_in:
            return direct()
        matrix, eps = layout.matrix(entries), float(np.finfo(entries.dtype).eps)
        diagonal = np.where(matrix.diagonal() == 0, 1, matrix.diagonal())
        product = (lambda v, transposed: v @ matrix if transposed else matrix @ v) if complete else self.product(args)

        preconditioners: list[Solve] = [lambda v, _: v / diagonal]
        if complete:
            return _first_that_works([lambda: _krylov(product, preconditioners[0], eps), direct])
        # The entries of an incomplete pattern include some of the dense part, which may make them worse than nothing.
        preconditioners += [lambda v, _: v, *([] if layout.fills_in else [direct()])]
        preconditioners.sort(key=functools.partial(_misfit, product, layout.n))
        makers = [functools.partial(_krylov, product, one, eps) for one in preconditioners]
        last_resort = [lambda: _dense_solver(self.dense(args))] * (layout.n <= _LAST_RESORT)
        return _first_that_works([*makers, *last_resort])


def _misfit(product: Product, n: int, preconditioner: Solve) -> float:
    """How far the preconditioned matrix turns a random vector."""
    v = np.random.default_rng(0).normal(size=n)
    image = preconditioner(product(v, False), False)
    return float(np.nan_to_num(1 - abs(v @ image) / np.linalg.norm(v) / np.linalg.norm(image), nan=np.inf))


def _dense_solver(matrix: np.ndarray) -> Solve:
    return (
        factorised_dense(np.array(matrix, float, order="F")) if matrix.size and np.isfinite(matrix).all() else singular
    )


def _first_that_works(makers: list[Callable[[], Solve]]) -> Solve:
    """Use each solver until it fails. The later ones are made only if they are needed."""
    solvers = list(map(functools.cache, makers))
    failed = 0

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        nonlocal failed
        for number in range(failed if np.isfinite(b).all() else len(solvers), len(solvers)):
            if np.isfinite(x := solvers[number]()(b, transposed)).all():
                return x
            failed = number + 1
        return np.full(b.shape, np.nan)

    return solve


def _krylov(product: Product, preconditioner: Solve, eps: float) -> Solve:
    """A solver by iteration, whose result is NaN unless it has converged."""

    @functools.cache
    def row_sizes(n: int, transposed: bool) -> np.ndarray:
        sizes = np.max([np.abs(product(v, transposed)) for v in np.random.default_rng(0).normal(size=(4, n))], 0)
        return np.where(sizes > 0, sizes, 1)

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        # Each equation is scaled, so that a small residual means as much in any units.
        sizes, shape = row_sizes(len(b), transposed), (len(b), len(b))
        unit = largest(b / sizes)
        if not unit:
            return np.zeros(len(b))
        b = b / sizes / unit
        matrix = linalg.LinearOperator(shape, lambda v: product(v, transposed) / sizes, dtype=float)
        inverse = linalg.LinearOperator(shape, lambda v: preconditioner(v * sizes, transposed), dtype=float)
        if not np.isfinite(inverse @ b).all():
            return np.full(len(b), np.nan)
        x, residual = np.zeros(len(b)), b
        # Each round corrects the last by its true residual, which the method's own estimate drifts away from.
        for method, options in _ROUNDS:
            size = largest(residual)
            new = x + size * method(matrix, residual / size, rtol=eps**0.75 / size / 10, M=inverse, **options)[0]
            if largest(after := b - matrix @ new) < size:
                x, residual = new, after
            if largest(residual) <= min(max(eps**0.75, 20 * eps * largest(x)), eps**0.25):
                return unit * x
        return np.full(len(b), np.nan)

    return solve
