"""The constraints of `minimize`. Each is recorded as `low <= function(x) <= high`, and rebuilt for SciPy as it came."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from fad.capture import hooked
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Program, Type
from fad.core.overrides import implements
from fad.core.values import as_result
from fad.overrides.scipy.arguments import real_doubles
from fad.overrides.scipy.solver_calls import Options, on_host, settled
from fad.solvers.host_jacobian import HostJacobian
from fad.solvers.recording import record
from fad.solvers.solving import at, program_of

_METHODS = ("slsqp", "trust-constr", "cobyla", "cobyqa")


def _instance(kind: type, shape: tuple[int, ...], keep_feasible: Any, **arrays: Any) -> Any:
    """One of SciPy's objects, holding traced arrays. Its own constructor would convert them."""
    made: Any = object.__new__(kind)
    limits = {key: as_result(np.broadcast_to(real_doubles(arrays[key]), shape)) for key in ("lb", "ub")}
    vars(made).update(arrays | limits, keep_feasible=np.broadcast_to(np.asarray(keep_feasible, bool), shape))
    return made


@implements(Bounds)
def _bounds(lb: ArrayLike = -np.inf, ub: ArrayLike = np.inf, keep_feasible: Any = False) -> Bounds:
    shape = np.broadcast_shapes(real_doubles(lb).shape, real_doubles(ub).shape, np.shape(keep_feasible), (1,))
    return _instance(Bounds, shape, keep_feasible, lb=lb, ub=ub)


@implements(LinearConstraint)
def _linear(A: Any, lb: ArrayLike = -np.inf, ub: ArrayLike = np.inf, keep_feasible: Any = False) -> LinearConstraint:
    if len((A := A if _is_sparse(A) else as_result(np.atleast_2d(real_doubles(A)))).shape) != 2:
        raise ValueError("`A` must have exactly two dimensions.")
    return _instance(LinearConstraint, A.shape[:1], keep_feasible, A=A, lb=lb, ub=ub)


implements(NonlinearConstraint, aliases=True)(NonlinearConstraint)  # it only stores its arguments


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


class _Constraint(NamedTuple):
    kind: Any
    """A class of SciPy's, or the type that a dictionary gives."""
    function: HostJacobian
    options: Options
    """The other arguments. Those that are `True` for a derivative ask for fad's own."""

    def for_scipy(self, consts: Sequence[Any], x: np.ndarray, low: np.ndarray, high: np.ndarray, dense: bool) -> Any:
        program, options = self.function.program, dict(self.options)
        if self.kind is LinearConstraint:
            form = self.function.explicit if options.pop("is_sparse") else self.function.dense
            return LinearConstraint(form([*consts, x]), low, high, **options)
        if options.get("jac") is True:
            options["jac"] = lambda x: (self.function.dense if dense else self.function.explicit)([*consts, x])
        if self.kind is not NonlinearConstraint:
            return {"type": self.kind, "fun": on_host(program, consts), **options}
        if options["hess"] is True:
            options["hess"] = lambda x, weights: self.function.weighted_hessian.matrix([*consts, weights, x])
        return NonlinearConstraint(on_host(program, consts), low, high, **options)


def _parts(number: int, given: Any) -> tuple[Any, Callable[[Array], Any], Any, Any, Options]:
    """The kind of a constraint, its function, its limits and its options."""
    if isinstance(given, LinearConstraint):
        options = {"keep_feasible": given.keep_feasible, "is_sparse": _is_sparse(given.A)}
        multiply = hooked(given.A.dot) if _is_sparse(given.A) else lambda x: real_doubles(given.A) @ x
        return LinearConstraint, multiply, given.lb, given.ub, options
    if isinstance(given, NonlinearConstraint):
        names = "jac", "hess", "keep_feasible", "finite_diff_rel_step", "finite_diff_jac_sparsity"
        return NonlinearConstraint, hooked(given.fun), given.lb, given.ub, {key: getattr(given, key) for key in names}
    if not isinstance(given, dict):
        raise TypeError("Constraints must be a sequence of dictionaries.")
    if "type" not in given:
        raise KeyError(f"Constraint {number} has no type defined.")
    if (kind := str(given["type"]).lower()) not in ("eq", "ineq"):
        raise ValueError(f"Unknown constraint type '{given['type']}'.")
    if "fun" not in given:
        raise ValueError(f"Constraint {number} has no function defined.")
    options = {} if given.get("jac") is None else {"jac": given["jac"]}
    return kind, lambda x: hooked(given["fun"])(x, *given.get("args", ())), 0, 0 if kind == "eq" else np.inf, options


def with_exact_derivatives(original: Callable[..., Any], options: Options) -> Options:
    """Replace the user's derivatives, which may close over tracers, by `True`, which asks for fad's equivalent."""
    exact = [key for key in ("jac", "hess", "hessp") if callable(options.get(key)) or options.get(key) == "cs"]
    return settled(original, options | dict.fromkeys(exact, True))


class Constraints:
    """All the constraints. `program` takes the constants of the cost, then those of each constraint, and then `x`."""

    def __init__(self, members: list[_Constraint], skipped: Sequence[Type]) -> None:
        self.members, programs = members, [member.function.program for member in members]
        self._consts = _slices([len(p.inputs) - 1 for p in programs], len(skipped))
        self._rows = _slices([p.output_types[0].size for p in programs], 0)

        def values(*args: Array) -> list[Array]:
            return [np.concatenate([at(p, *args[own], args[-1]) for p, own in zip(programs, self._consts)])]

        types = [*skipped, *[t for p in programs for t in p.input_types[:-1]], programs[0].input_types[-1]]
        self.program: Program = program_of(values, types)

    def options(self, given: Options, consts: Sequence[Any], x: np.ndarray, low: Any, high: Any) -> Options:
        """The `given` options of `minimize`, with the constraints."""
        is_sparse = _method(given) == "trust-constr" and not HostJacobian(self.program).is_small
        constraints = [
            member.for_scipy(consts[own], x, low[rows], high[rows], dense=not is_sparse)
            for member, own, rows in zip(self.members, self._consts, self._rows, strict=True)
        ]
        # The method needs the Jacobians to be all dense or all sparse.
        inner = {"options": {"sparse_jacobian": True} | (given["options"] or {})} if is_sparse else {}
        return given | inner | {"constraints": constraints}

    def multipliers(self, options: Options, forces: Array, n: int) -> Options:
        """The field of the result that holds the multipliers, in the order and with the signs of the method."""
        found = [forces[n:][rows] for rows in self._rows]
        if _method(options) == "trust-constr":
            return {"v": list(map(as_result, found + [forces[:n]] * (options["bounds"] is not None)))}
        kinds = [member.kind for member in self.members]
        if _method(options) != "slsqp" or not set(kinds) <= {"eq", "ineq"}:
            return {}
        return {"multipliers": as_result(-np.concatenate([found[i] for i in np.argsort(kinds, kind="stable")]))}


def _slices(lengths: Sequence[int], start: int) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=start))]


def _method(options: Options) -> Any:
    method = options["method"] or "slsqp"
    return method.lower() if isinstance(method, str) else method


def record_constraints(
    original: Callable[..., Any], given: Any, options: Options, skipped: Sequence[Type], vector: Type
) -> tuple[Constraints, list[Array], list[Array]]:
    """The constraints, the tracers that they close over, and the vectors of their lower and upper limits."""
    if isinstance(method := _method(options), str) and method not in _METHODS:
        raise ValueError(f'{options["method"]} would ignore the constraints. Pass method="SLSQP" or "trust-constr"')
    members, limits = [], []
    consts: list[Array] = []
    for number, one in enumerate(
        [given] if isinstance(given, dict | LinearConstraint | NonlinearConstraint) else given
    ):
        kind, f, low, high, own = _parts(number, one)
        program, captured = record(lambda x, f=f: real_doubles(f(x)).ravel(), [vector], "a constraint", [one])
        members.append(_Constraint(kind, HostJacobian(program), with_exact_derivatives(original, own)))
        consts += captured
        limits.append([np.broadcast_to(real_doubles(x), program.output_types[0].shape) for x in (low, high)])
    return Constraints(members, skipped), consts, [np.concatenate(side) for side in zip(*limits, strict=True)]
