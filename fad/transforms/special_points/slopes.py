"""Finds a result that is smooth at the point, but whose derivative there is not its slope.

A `where`, a mask and a kink are all in the replay with both their sides, so here the derivative can be checked against
differences. A true kink or jump is left to the stated conventions, and a short cut whose slope is right stays quiet.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Equation, Program, Var, all_equations
from fad.core.sites import KINKS, Site
from fad.core.staging import stage
from fad.core.values import is_inexact
from fad.transforms.autodiff.forward import push_forward
from fad.transforms.masks import instantiate_all_zeros
from fad.transforms.special_points.closeness import is_close, margin
from fad.transforms.special_points.neighbourhood import (
    Neighbourhood,
    Visit,
    is_worth_interpreting,
    needed_for,
    sites_of,
    visits_of,
)
from fad.transforms.special_points.schedule import Finding

_FIRST_ORDER = (
    "the function is smooth here, but this step switches at the point itself, and the derivative of the side that it "
    "took is not the function's slope. That happens with a `where` or a mask for a special value, with kinks that "
    "cancel, and with a bisection or a fine rounding. Start from a point nearby, give the special case its first-order "
    "term, use a smooth function such as np.logaddexp, np.sinc or fad.solvers.root, or state the derivative with "
    "fad.custom_jvp"
)
_HIGHER_ORDER = (
    "the function is smooth here, but this step has a kink or switches at the point itself, so a higher derivative is "
    "not the function's. Write it in terms of the square, as in np.sum(x**2) for norm(x)**2, use a Taylor series near "
    "this point, or start from a point nearby"
)
_SUMMING = frozenset({"add", "subtract", "negative", "sum", "multiply", "divide", "reshape", "concatenate", "cast"})
_MOST_TERMS = 16
_HIGHEST_ORDER = 4  # the cost doubles with each order
_CLEAR = 30  # how many times the signs of a kink or a jump the error must be
_CONFIRMATIONS = 3  # directions, since many kinks can cancel by chance along one


def _terms(program: Program) -> list[Atom]:
    """The values that the results are sums and products of. One may be smooth while another, a penalty say, is not."""
    producers = {e.outputs[0]: e for e in program.equations if e.primitive.name in _SUMMING}
    terms = list(program.outputs)
    for term in terms:
        if term in producers and len(terms) < len(program.outputs) + _MOST_TERMS:
            terms += [a for a in producers[term].inputs if type(a) is Var and is_inexact(a.type) and a not in terms]
    return terms[len(program.outputs) :]


def _along(program: Program, n_constants: int, n: int) -> Program:
    """The derivative of a program along a direction. Both take `n` variables after the constants, then a direction."""

    def derivative(*args: Array) -> list[Array]:
        constants, xs, direction = args[:n_constants], args[n_constants:-n], args[-n:]
        out, tangents = push_forward(lambda *xs: evaluate(program, [*constants, *xs, *direction]), xs, direction)
        return instantiate_all_zeros(tangents, out)

    return stage(derivative, program.input_types, "a replay")[0]


def _flat(values: Sequence[Array]) -> Any:
    return np.concatenate([np.ravel(x) for x in values])


def _sides(visit: Visit) -> Any:
    if visit.primitive.name in KINKS or visit.primitive.name == "copysign":
        return np.sign(margin(visit.primitive, visit.args))
    return visit.primitive.impl(*visit.args, **visit.params)


def _switched(here: list[Visit], there: list[Visit], order: int) -> dict[Site, int]:
    """The sites that are on another side there, each with a rank: close ones come first, and then earlier ones."""
    sites: dict[Site, int] = {}
    for number, (a, b) in enumerate(zip(here, there)):
        if a.site != b.site:  # a branch or a loop went another way
            break
        if a.site.order <= order and a.site not in sites and np.any(switched := _sides(a) != _sides(b)):
            is_near = np.any(switched & is_close(a.primitive, a.args, a.params))
            sites[a.site] = number if is_near else number + len(here)
    return sites


def _states_derivatives(equation: Equation) -> bool:
    """Whether the equation's derivative may be meant to differ from its slope."""
    return equation.primitive.name == "stop_gradient" or "rule" in equation.params


def _derivative(near: Neighbourhood, program: Program, order: int) -> tuple[Program, Callable[..., list[Any]]]:
    """That derivative of the results and their terms along a direction, and a function that runs it."""

    def make() -> tuple[Program, Callable[..., list[Any]]]:
        if order:
            new = _along(_derivative(near, program, order - 1)[0], near.n_constants, len(near.replay.supports))
        else:
            unused = [Var(v.type) for v in program.inputs[near.n_constants :]]  # the direction
            new = Program([*program.inputs, *unused], program.equations, [*program.outputs, *_terms(program)])
        return new, near.runner(new)

    return near.kept(order, make)


class _Test:
    """Compares one derivative of a program with the differences of the one before."""

    def __init__(self, near: Neighbourhood, program: Program, order: int, may_be_staircase: bool) -> None:
        (lower, self._lower), (_, self._upper) = (_derivative(near, program, k) for k in (order - 1, order))
        self._near = near
        self._may_be_staircase = may_be_staircase
        self._eps = _flat([np.full(t.size, np.finfo(t.dtype).eps) for t in lower.output_types])

    def _at(self, run: Any, direction: int, steps: float) -> Any:
        return _flat(run(*self._near.point(direction, steps), *self._near.direction(direction)))

    def verdicts(self, direction: int) -> tuple[Any, Any]:
        """For each element of the outputs, whether its derivative is clearly wrong, and whether it is in doubt."""
        y = {steps: self._at(self._lower, direction, steps) for steps in (-2, -1, 0, 1, 2)}
        claimed = self._at(self._upper, direction, 0)
        # Fit y(t) = y(0) + slope t + kink |t| + jump sign(t) + curvature t².
        odd, even = [(y[t] - y[-t]) / 2 for t in (1, 2)], [(y[t] + y[-t]) / 2 - y[0] for t in (1, 2)]
        slope = odd[1] - odd[0]
        roughness = np.abs(2 * even[0] - even[1] / 2) + np.abs(odd[0] - slope)
        error = np.abs(claimed - slope)
        noise = 16 * self._eps * np.abs(y[0]) + 1e-4 * np.abs(slope)
        is_wrong = error > _CLEAR * roughness + noise
        for part in odd, even:  # a clamp such as `x / maximum(abs(x), 1e-12)` is a jump at this scale
            is_wrong &= ~((np.abs(part[0]) > noise) & (np.abs(part[1] - part[0]) < np.abs(part[0]) / 2))
        if is_wrong.any():  # the switch must be the cause, and not rounding or a custom rule
            around = sum(self._at(self._upper, direction, steps) for steps in (1, -1)) / 2
            is_staircase = self._may_be_staircase & (error > np.abs(slope) / 10) & (error < 10 * np.abs(slope))
            is_wrong &= (np.abs(around - claimed) > error / 2) | is_staircase
        return is_wrong, ~(roughness <= noise) | (error > roughness + noise / 16)

    def fails(self, n_results: int) -> bool:
        """Whether a result is wrong, or is too rough or noisy to tell and has a term that is wrong."""
        is_wrong = True
        for direction in range(_CONFIRMATIONS):
            wrong, in_doubt = self.verdicts(direction)
            wrong[n_results:] &= in_doubt[:n_results].any()
            if not np.any(is_wrong := is_wrong & wrong):
                return False
        return True


def wrong_slopes(near: Neighbourhood) -> list[Finding]:
    whole, order = near.replay.program, near.replay.order
    program = needed_for(whole, whole.outputs[len(near.replay.expected) :])
    has_solver = any(e.primitive.name == "solver" for e in all_equations(program))  # whose sites may be hidden
    sites = sites_of(whole if has_solver else program, order)
    if not sites:
        return []
    found = _first_wrong(near, program, sites, is_two_sided=True) if has_solver or near.is_long() else None
    if has_solver or found == [] or not is_worth_interpreting(program):
        return found or []
    run = functools.partial(visits_of, lambda *args: evaluate(program, args))  # so the sites that switch can be seen
    here = run(near.args)[1]
    up, down = (_switched(here, run(near.point(0, steps))[1], order) for steps in (1, -1))
    first = up | down
    # A site that switches on both sides is the likeliest cause, and then the earliest.
    sites = sorted(first, key=lambda site: (not (site in up and site in down), first[site]))
    return _first_wrong(near, program, sites, is_two_sided=bool(up and down))


def _first_wrong(near: Neighbourhood, program: Program, sites: list[Site], *, is_two_sided: bool) -> list[Finding]:
    """The lowest order of derivative that is wrong, if any, with the first of the `sites` that can be the cause."""
    may_be_staircase = is_two_sided and not any(map(_states_derivatives, all_equations(program)))
    n_results = sum(t.size for t in program.output_types)
    for k in range(1, min(near.replay.order, _HIGHEST_ORDER) + 1):
        suspects = [site for site in sites if site.order <= k]
        if suspects and _Test(near, program, k, may_be_staircase and k == 1).fails(n_results):
            return [(_FIRST_ORDER if k == 1 else _HIGHER_ORDER, suspects[0].location)]
    return []
