"""Finds a Python branch that holds only at the point: one that a tiny step changes, whichever way it goes.

What lies on the other side of the branch is not known, so the derivative cannot be checked. An element of a site is
*thin* if it switches on both sides of the point, as `x == 0` does, or if it and another close in on the point from
opposite sides, as the last tests of a bisection do. `x >= 0` at 0 is not thin, however many elements are there.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.interpreter import evaluate
from fad.core.ir import Atom, Equation, Literal, Program, Var
from fad.core.sites import COMPARISONS, KINKS, Site
from fad.transforms.autodiff.forward import push_forward
from fad.transforms.special_points.closeness import margin
from fad.transforms.special_points.neighbourhood import N_DIRECTIONS, Neighbourhood, needed_for
from fad.transforms.special_points.schedule import Finding

_THIN = (
    "this test gives another answer on either side of the point, so the path that it chose holds only here, and the "
    "derivative of that path may not be the function's. That happens with a short cut for a special value, a cache of "
    "the last argument and a bisection. Start from a point nearby, give the short cut its first-order term, bypass the "
    "cache, use fad.solvers.root, or state the derivative with fad.custom_jvp. If the path is right, test "
    "fad.stop_gradient(x) in place of x"
)
_CANCELLING = (
    "this test is exactly on its boundary, and the path that it chose applies abs to the same value. The slope of abs "
    "at 0 is taken as 0, which is wrong if the two kinks cancel. Write x and -x in the two branches in place of "
    "abs(x), or use a smooth function such as np.logaddexp or scipy.special.expit"
)
_FAR = 30  # steps; a real change of a margin grows with the distance, and rounding error does not
_WIDEST_PAIR = 0.25  # steps
_MOST_PAIRED = 1000


class _Paths:
    """The decisions of a replay, and the sites that they depend on, at the point and around it."""

    def __init__(self, near: Neighbourhood) -> None:
        self.near, whole = near, near.replay.program
        self.program = needed_for(whole, whole.outputs[: len(near.replay.expected)])
        self.sites = [
            e
            for e in self.program.equations
            if type(e.origin) is Site and e.origin.order == 1 and e.primitive.name not in KINKS | {"copysign"}
        ]
        atoms = [*self.program.outputs, *(atom for e in self.sites for atom in (*e.inputs, *e.outputs))]
        self._atoms = atoms
        self._run = near.kept("paths", lambda: near.runner(Program(whole.inputs, self.program.equations, atoms)))
        self._values: dict[tuple[int, float], dict[Atom, Any]] = {}
        self.here = self.at(0, 0)

    def at(self, direction: int, steps: float) -> dict[Atom, Any]:
        if (direction, steps) not in self._values:
            point = self.near.point(direction, steps) if steps else self.near.args
            self._values[direction, steps] = dict(zip(self._atoms, self._run(*point), strict=True))
        return self._values[direction, steps]

    def changed(self, decisions: Sequence[Any]) -> list[Atom]:
        """The decisions that differ from those at the point. Under `vmap`, one may stand for the whole batch."""
        return [a for a, x in zip(self.program.outputs, decisions) if np.any(x != self.here[a])]

    def switched(self, site: Equation, direction: int, steps: float) -> Any:
        """Which of the site's elements are on another side there."""
        return np.ravel(self.at(direction, steps)[site.outputs[0]] != self.here[site.outputs[0]])

    def margin(self, site: Equation, direction: int, steps: float) -> Any:
        values = self.at(direction, steps)
        gap = margin(site.primitive, [values[a] for a in site.inputs])
        return np.broadcast_to(gap, site.outputs[0].type.shape).ravel()

    def moves(self, site: Equation) -> Any:
        """Which margins really depend on the variables, unlike the residual of an iteration that has converged."""
        here = self.margin(site, 0, 0)
        close = np.maximum(*[np.abs(self.margin(site, 0, steps) - here) for steps in (1, -1)])
        far = np.maximum(*[np.abs(self.margin(site, 0, steps) - here) for steps in (_FAR, -_FAR)])
        return ~(far <= _FAR / 4 * close) | (close == 0)

    def thin_elements(self) -> list[Any]:
        """For each site, which of its elements are thin."""
        thin, bounds, normals, distances = [], [], [], []
        for number, site in enumerate(self.sites):
            up, down = (np.array([self.switched(site, k, s) for k in range(N_DIRECTIONS)]) for s in (1, -1))
            is_real = self.moves(site) if (up | down).any() else False
            thin.append(is_real & (up & down).any(0) & ~(up ^ down).any(0))
            if (chosen := np.flatnonzero(is_real & (up ^ down).any(0) & ~(up & down).any(0))).size:
                changes = [self.margin(site, k, 1) - self.margin(site, k, -1) for k in range(N_DIRECTIONS)]
                slopes = np.real(changes)[:, chosen] / 2
                lengths = np.linalg.norm(slopes, axis=0)
                towards = np.sign(np.sum(slopes * (up[:, chosen] * 1.0 - down[:, chosen]), axis=0))
                bounds += [(number, i) for i in chosen]
                normals += list((slopes * towards / lengths).T)
                distances += list(np.abs(self.margin(site, 0, 0)[chosen]) / lengths * np.sqrt(N_DIRECTIONS))
        if bounds:
            nearest = np.argsort(distances)[:_MOST_PAIRED]
            normal, distance = np.array(normals)[nearest], np.array(distances)[nearest]
            is_pair = (normal @ normal.T < 1e-6 - 1) & (distance[:, None] + distance < _WIDEST_PAIR)
            for number, i in [bounds[j] for j in nearest[is_pair.any(1)]]:
                thin[number][i] = True
        return thin

    def decided_by(self, thin: list[Any], direction: int, steps: float) -> list[Atom]:
        """The decisions that change if only the thin elements take their values from a point nearby."""
        there = self.at(direction, steps)

        def edit(var: Var, mask: Any, x: Array) -> Array:
            return np.where(mask.reshape(x.shape), there[var], x)[()]

        variables = [site.outputs[0] for site in self.sites]
        edits = {var: functools.partial(edit, var, mask) for var, mask in zip(variables, thin) if mask.any()}
        return self.changed(evaluate(self.program, self.near.args, edits))

    def blame(self, decision: Atom, thin: list[Any]) -> list[Finding]:
        sources = {e.outputs[0] for e in needed_for(self.program, [decision]).equations}
        sites = [e.origin for e, mask in zip(self.sites, thin) if mask.any() and e.outputs[0] in sources]
        return [(_THIN, site.location) for site in sites[-1:] if type(site) is Site]

    def cancelling_kinks(self) -> list[Finding]:
        """A branch on the sign of a value that is 0, whose `abs` the results use, as in the stable sigmoid."""
        whole, near = self.near.replay.program, self.near
        found: list[Finding] = []
        kinks = {e.inputs[0]: e.outputs[0] for e in whole.equations if e.primitive.name == "absolute"}
        for site in self.sites:
            x, other = site.inputs[:: -1 if isinstance(site.inputs[0], Literal) else 1][0], site.inputs[-1]
            if site.primitive.name not in COMPARISONS or x not in kinks or x.type.size != 1 or found:
                continue
            if self.here[x] != 0 or self.here[other] != 0 or self.switched(site, 0, 1) == self.switched(site, 0, -1):
                continue
            results = needed_for(whole, whole.outputs[len(near.replay.expected) :])

            def nudged(t: Array, results: Program = results, var: Var = kinks[x]) -> list[Array]:
                return evaluate(results, near.args, {var: lambda y: y + t})

            slopes = push_forward(nudged, [x.type.dtype.type(0)], [x.type.dtype.type(1)])[1]
            if type(site.origin) is Site and any(slope is not None and np.any(slope) for slope in slopes):
                found.append((_CANCELLING, site.origin.location))
        return found


def thin_paths(near: Neighbourhood) -> list[Finding]:
    if not near.replay.expected:
        return []
    paths = _Paths(near)
    if paths.changed(near.replay.expected):  # a constant was overwritten, so the replay is of another function
        return []
    if all(paths.changed([paths.at(0, steps)[a] for a in paths.program.outputs]) for steps in (1, -1)) or any(
        paths.changed([paths.at(1, steps)[a] for a in paths.program.outputs]) for steps in (1, -1)
    ):
        thin = paths.thin_elements()
        for direction in range(N_DIRECTIONS if any(mask.any() for mask in thin) else 0):
            up, down = (paths.decided_by(thin, direction, steps) for steps in (1, -1))
            if up and down:
                both = [decision for decision in up if decision in down]
                return [finding for decision in both[:8] or up[:1] for finding in paths.blame(decision, thin)]
    return paths.cancelling_kinks()
