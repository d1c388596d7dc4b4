"""`solve_bvp`. SciPy finds the solution, which is then differentiated on a subdivision of SciPy's mesh.

That has a fixed number of nodes, so a compiled program does not depend on how many SciPy chose. For the derivative,
the range is scaled to `[0, 1]`, and the unknown parameters join the state with a slope of 0.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate
from scipy.optimize import OptimizeResult

from fad.array.indexing import taken
from fad.array.operands import converted, operand
from fad.capture import hooked
from fad.core.arrays import Array
from fad.core.errors import ConvergenceError, UnsupportedError
from fad.core.ir import Program, Type
from fad.core.tracing import Tracer, strip_constant
from fad.core.values import as_result
from fad.overrides.scipy.arguments import doubles, real_doubles
from fad.overrides.scipy.interpolate.piecewise import cubic_hermite_spline
from fad.overrides.scipy.solver_calls import COUNT, Host, LazyResult, Options, implements_solver, on_host, settled
from fad.solvers.collocation import Collocation
from fad.solvers.host import Latest
from fad.solvers.recording import NUMBER, record
from fad.solvers.shifted_systems import as_pairs, from_pairs
from fad.solvers.solving import at, constants, jacobian_of, program_of, with_derivatives_of
from fad.transforms.control.rules import vmap_program

_FEWEST_NODES, _MOST_FIXED = 1024, 4096  # beyond the latter, the number follows SciPy's in powers of 4
_NEWTON_STEPS = 12
_CONVERGED = "The algorithm converged to the desired accuracy."


@functools.lru_cache(maxsize=32)
def _for_many(program: Program, size: int) -> Program:
    """A program whose last two inputs, `x` and `y`, have this many rows."""
    types = program.input_types
    mapped, stacks = (*[False] * (len(types) - 2), True, True), [Type((size, *t.shape), t.dtype) for t in types[-2:]]
    return program_of(lambda *args: vmap_program(program, size, mapped, args, (True,)), [*types[:-2], *stacks])


def _along_mesh(program: Program, consts: Sequence[Any], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Its result for each row of `x` and `y`. Their number is rounded up, so that few programs are compiled."""
    rows = np.minimum(np.arange(1 << len(x).bit_length()), len(x) - 1)
    return on_host(_for_many(program, len(rows)), consts)(x[rows], y[rows])[: len(x)]


def _subdivided(x: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """A finer mesh, and the places of `x` in it. Half of the new nodes go by interval, and half by length."""
    shares = (np.linspace(0, 1, len(x)) + (x - x[0]) / (x[-1] - x[0])) / 2
    places = np.arange(len(x)) + np.round(shares * (nodes - len(x))).astype(int)
    return np.interp(np.arange(nodes), places, x), places


class _Problem:
    """The user's functions as programs, and SciPy's options. The host's operands are `(*consts, S, x, y, p)`.

    `pair(*its consts, p, x, y)` is the equation at two points, and `ends(*its consts, p, ya, yb)` the conditions.
    """

    def __init__(self, pair: Program, ends: Program, options: Options) -> None:
        self.pair, self.ends, self.options, self._latest = pair, ends, options, Latest()
        *leading, _, (shape, self.dtype) = pair.input_types
        self.n, self.k, self.n_consts = shape[1], leading[-1].size, len(leading) - 1
        types = [*leading, NUMBER, Type((self.n,), self.dtype)]
        self.slope = program_of(lambda *a: [at(pair, *a[:-2], *[np.stack([v, v]) for v in a[-2:]])[0]], types)
        self.slope_jacobian = self._jacobian(self.slope, (-1, -3)) if options["fun_jac"] else None
        self.ends_jacobian = self._jacobian(ends, (-2, -1, -3)) if options["bc_jac"] else None

    def _jacobian(self, program: Program, positions: Sequence[int]) -> Program:
        """The Jacobians with respect to these inputs, side by side. The last is that of any parameters."""

        def blocks(*args: Array) -> list[Array]:
            return [np.hstack([jacobian_of(program, args, i % len(args)) for i in positions if args[i].size])]

        return program_of(blocks, program.input_types)

    def real(self, z: Array) -> Array:
        return as_pairs(z) if self.dtype.kind == "c" else z

    def parts(self, z: Array) -> tuple[Array, Array]:
        """The `y` and the `p` in real states."""
        z = from_pairs(z) if self.dtype.kind == "c" else z
        return z[..., : self.n], z[..., self.n :]

    def field(self, *args: Array) -> list[Array]:
        """The scaled equation, of `(*consts, S, (I - S)⁺, range, state, s)`. The matrices may be empty."""
        *consts, singular, limit, (a, b), z, s = args
        y, p = self.parts(z)
        slope = (b - a) * at(self.slope, *consts[: self.n_consts], p, a + s * (b - a), y)
        if singular.size:
            slope = np.where(s > 0, slope + singular @ y / np.where(s > 0, s, 1), limit @ slope)
        return [self.real(np.concatenate([slope, np.zeros(p.shape, p.dtype)]))]

    def conditions(self, *args: Array) -> list[Array]:
        (first, p), (last, _) = map(self.parts, args[-2:])
        return [self.real(at(self.ends, *args[self.n_consts : -5], p, first, last))]

    def _require_pointwise(self, consts: Sequence[Any], x: np.ndarray, y: np.ndarray, p: np.ndarray) -> None:
        pairs = np.stack([np.arange(len(x) - 1), np.arange(1, len(x))], 1)
        alone = _along_mesh(self.slope, [*consts, p], x, y.T)
        together = _along_mesh(self.pair, [*consts, p], x[pairs], y.T[pairs])
        if np.any(np.abs(together - alone[pairs]) > 1e-9 * np.abs(alone).max(0)):
            raise UnsupportedError(
                "the function given to solve_bvp must compute each column from that column of x and y alone. To "
                "treat an end specially, use np.where(x == end, ...)"
            )

    def _solve(self, *args: Any) -> OptimizeResult:
        *consts, singular, x, y, p = map(np.array, args)
        own, others, n = consts[: self.n_consts], consts[self.n_consts :], self.n

        def equation(program: Any, x: np.ndarray, y: np.ndarray, p: np.ndarray = p) -> np.ndarray:
            return np.moveaxis(_along_mesh(program, [*own, p], x, y.T), 0, -1).copy()

        def ends(program: Any, first: np.ndarray, last: np.ndarray, p: np.ndarray = p) -> np.ndarray:
            return on_host(program, others)(p, first, last)

        def equation_jacobian(*point: np.ndarray) -> Any:
            matrix = equation(self.slope_jacobian, *point)
            return (matrix[:, :n], matrix[:, n:]) if self.k else matrix

        def ends_jacobian(*point: np.ndarray) -> Any:
            return np.split(ends(self.ends_jacobian, *point), [n, 2 * n], 1)[: 2 + (self.k > 0)]

        self._require_pointwise(own, x, y, p)
        exact = {"fun_jac": equation_jacobian, "bc_jac": ends_jacobian}
        options = self.options | {name: f for name, f in exact.items() if self.options[name]}
        functions = functools.partial(equation, self.slope), functools.partial(ends, self.ends)
        found = scipy.integrate.solve_bvp(*functions, x, y, p, singular if singular.size else None, **options)
        found.p = p if found.p is None else found.p
        self._require_pointwise(own, found.x, found.y, found.p)
        if not found.success or not np.isfinite(found.y).all():
            raise ConvergenceError(
                f"solve_bvp failed: {'the solution is not finite' if found.success else found.message}"
            )
        return found

    def count(self, *args: Any) -> list[int]:
        self._latest.forget()
        return [len(self._latest.of(args, lambda: self._solve(*args)).x)]

    def arrays(self, rule: Collocation, limit: np.ndarray, *args: Any) -> list[Any]:
        """The states that solve the equations of `rule`, and SciPy's result on their mesh."""
        found = self._latest.of(args, lambda: self._solve(*args))
        self._latest.forget()
        x, places = _subdivided(found.x, rule.nodes)
        y, slopes, mesh = found.sol(x).T, found.sol(x, 1).T, (x - x[0]) / (x[-1] - x[0])
        start = self.real(np.hstack([y, np.tile(found.p, (len(x), 1))]))
        states = _polished(rule, [*args[:-3], limit, x[[0, -1]], mesh], start)
        padded = [np.pad(v, (0, len(x) - len(v))) for v in (places, found.rms_residuals)]
        return [states, mesh, x, y, slopes, found.p, *padded, len(found.x), found.niter]


@np.errstate(all="ignore")
def _polished(rule: Collocation, consts: Sequence[Any], start: Any) -> np.ndarray:
    """Newton's method on the finer mesh."""
    states, equations = start, on_host(rule.residual, consts)
    for _ in range(_NEWTON_STEPS):
        step = rule.jacobian.host.solver([*consts, states.ravel()])(equations(states), False).reshape(start.shape)
        if not np.isfinite(step).all():  # the value is still SciPy's, and a derivative reports the singular Jacobian
            return start
        states = states - step
        sizes = np.maximum(np.abs(start), np.abs(states)).max(0)
        if np.any(np.abs(states - start) > max(0.05, rule.tolerance) * (1 + sizes)):
            break
        if np.all(np.abs(step) <= 1e-7 * sizes + 1e-12 * sizes.max()):
            return states
    raise ConvergenceError(
        "the solution of solve_bvp changes on a finer mesh, so it is inaccurate or not unique. Tighten the tolerance, "
        "or start from a finer mesh"
    )


def _recorded(
    f: Callable[..., Any], bc: Callable[..., Any], n: int, k: int, dtype: np.dtype[Any]
) -> tuple[Program, Program, list[Array]]:
    def result(out: Any, shape: tuple[int, ...], name: str) -> Array:
        if (out := operand(out)).shape != shape:
            raise ValueError(f"`{name}` return is expected to have shape {shape}, but actually has {out.shape}.")
        return converted(out if dtype.kind == "c" else real_doubles(out), dtype)

    parameters, state = Type((k,), dtype), Type((n,), dtype)
    pair, own = record(
        lambda p, x, y: result(hooked(f)(x, as_result(y.T), *[p][:k]), (n, 2), "fun").T,
        [parameters, Type((2,), NUMBER.dtype), Type((2, n), dtype)],
        "solve_bvp",
        [f],
    )
    ends, others = record(
        lambda p, *both: result(hooked(bc)(*both, *[p][:k]), (n + k,), "bc"),
        [parameters, state, state],
        "solve_bvp",
        [bc],
    )
    return pair, ends, [*own, *others]


@implements_solver(scipy.integrate.solve_bvp)
def _solve_bvp(original: Callable[..., Any], f: Callable[..., Any], options: Options) -> OptimizeResult:
    x, y, p, singular = real_doubles(options.pop("x")), doubles(options.pop("y")), options.pop("p"), options.pop("S")
    p = converted(operand(() if p is None else p), y.dtype)
    if x.ndim != 1 or y.shape[1:] != x.shape or p.ndim != 1:
        raise ValueError("`x` and `p` must be 1 dimensional, and `y` must have a column for each element of `x`.")
    n, limit = len(y), np.zeros((0, 0), y.dtype)
    if singular is None:
        singular = limit
    elif (singular := converted(operand(singular), y.dtype)).shape != (n, n):
        raise ValueError(f"`S` is expected to have shape {(n, n)}, but actually has {singular.shape}")
    else:
        limit = np.linalg.pinv(np.eye(n) - singular)
    pair, ends, consts = _recorded(f, options.pop("bc"), n, len(p), y.dtype)
    options |= {name: True for name in ("fun_jac", "bc_jac") if options[name] is not None}
    problem, given = _Problem(pair, ends, settled(original, options)), constants([*consts, singular, x, y, p])

    nodes = max(_FEWEST_NODES, int(problem.options["max_nodes"]), len(x))
    if nodes > _MOST_FIXED:
        (count,), nodes = Host(problem.count, [COUNT], "solve_bvp").bind(*given), _MOST_FIXED
        while count > nodes // 2:
            nodes *= 4
    consts, state = [*consts, singular, limit, x[[0, -1]]], Type(((n + len(p)) * y.dtype.itemsize // 8,), NUMBER.dtype)
    field, conditions = (
        program_of(problem.field, [*consts, state, NUMBER]),
        program_of(problem.conditions, [*consts, state, state]),
    )
    rule = Collocation(field, conditions, nodes, max(10 * problem.options["tol"], 1e-7), "solve_bvp")
    return _report(problem, rule, consts, given)


def _report(problem: _Problem, rule: Collocation, consts: Sequence[Array], given: Sequence[Array]) -> OptimizeResult:
    line, table = Type((rule.nodes,), NUMBER.dtype), Type((rule.nodes, problem.n), problem.dtype)
    types = [rule.residual.input_types[-1], line, line, table, table, Type((problem.k,), problem.dtype)]
    types += [Type(line.shape, COUNT.dtype), line, COUNT, COUNT]
    host = Host(functools.partial(problem.arrays, rule), types, "solve_bvp")
    states, mesh, *values, places, residuals, count, iterations = host.bind(*constants(consts[-2:-1]), *given)
    cubics, (a, b) = rule.cubics(*consts, mesh, *rule([*consts, mesh, states])), consts[-1]
    y, p = problem.parts(cubics.y)
    x, y, slopes, p = map(
        with_derivatives_of, [a + mesh * (b - a), y, problem.parts(cubics.slopes)[0] / (b - a), p[0]], values
    )

    def at_nodes(array: Array) -> Array:
        return as_result(taken(array, places[: int(count)], 0).T)

    fields: Options = {"sol": cubic_hermite_spline(x, y.T, slopes.T, 1), "p": as_result(p) if problem.k else None}
    fields |= {"niter": iterations, "status": 0, "message": _CONVERGED, "success": True}
    # The length of these depends on the values, so under jit a guard is added only if one of them is read.
    deferred: Options = {
        name: functools.partial(at_nodes, array) for name, array in {"x": x, "y": y, "yp": slopes}.items()
    }
    deferred["rms_residuals"] = lambda: as_result(residuals[: int(count) - 1])
    if type(strip_constant(count)) is Tracer:
        return LazyResult(fields, **deferred)
    return OptimizeResult(fields, **{name: compute() for name, compute in deferred.items()})
