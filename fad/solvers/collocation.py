"""The derivatives of a boundary value problem, from its collocation equations on a given mesh.

The problem is `y' = field(*consts, y, s)` for `0 <= s <= 1`, with `ends(*consts, y(0), y(1)) = 0`. Its solution is a
cubic on each interval, which meets the equation at both nodes and midway. A mesh that suits the solution need not suit
its sensitivities, so each derivative first checks those in two random directions.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from fad.core.arrays import Array
from fad.core.ir import Program, Type
from fad.core.primitive import Flags
from fad.solvers.checkpointing import probe_directions
from fad.solvers.discontinuities import needs_watching, refuse_moving_jumps
from fad.solvers.implicit import Root
from fad.solvers.recording import NUMBER
from fad.solvers.solving import at, constants, largest, program_of, require, tangent_of
from fad.transforms.batching.vmap import vmap
from fad.transforms.control.rules import jvp_program
from fad.transforms.control.while_loop import fori_loop
from fad.transforms.custom.rules import Pullback
from fad.transforms.masks import merge, nonzero_mask, nonzeros, select

_SAMPLES = 0.5 + np.array([[-0.5], [0.5]]) * (3 / 7) ** 0.5  # near where a cubic's defect is largest
_HALVINGS = 14


class Cubics:
    """The cubics through the states `y`, a row for each node of the `mesh`, with the slopes that the field gives."""

    def __init__(self, field: Program, consts: Sequence[Array], mesh: Array, y: Array) -> None:
        self._field, self.mesh, self.y = vmap(functools.partial(at, field, *consts)), mesh, y
        self.slopes, self.widths = self._field(y, mesh), np.diff(mesh)[:, None]

    def inside(self, fractions: Any) -> tuple[Array, Array, Array]:
        """The place, the state and the cubic's slope at these fractions of each interval, which is their last axis."""
        u, h, first = fractions[..., None], self.widths, self.slopes[:-1]
        chord = np.diff(self.y, axis=0) / h
        cubic = first + self.slopes[1:] - 2 * chord
        square = chord - first - cubic
        state = self.y[:-1] + h * u * (first + u * (square + u * cubic))
        return self.mesh[:-1] + (h * u)[..., 0], state, first + u * (2 * square + 3 * u * cubic)

    def field(self, s: Array, y: Array) -> Array:
        return self._field(y.reshape(-1, y.shape[-1]), s.ravel()).reshape(y.shape)

    def mismatch(self) -> Array:
        """The change over each interval, less Simpson's rule for it. It is 0 if the cubic meets the equation midway."""
        h, slopes = self.widths, self.slopes
        middle = (self.y[:-1] + self.y[1:]) / 2 - h / 8 * np.diff(slopes, axis=0)
        midway = self._field(middle, (self.mesh[:-1] + self.mesh[1:]) / 2)
        return np.diff(self.y, axis=0) - h / 6 * (slopes[:-1] + 4 * midway + slopes[1:])

    def defect(self) -> Array:
        """For each element of the state, the integral of how far the cubics miss the equation."""
        s, y, slope = self.inside(_SAMPLES)
        return np.sum(self.widths * np.mean(np.abs(slope - self.field(s, y)), 0), 0)

    def roughest(self) -> tuple[Array, Array]:
        """In each interval, the place and the state at which the field bends most, as it does at a jump."""
        units = np.max(np.abs(self.slopes), 0) + np.finfo(float).tiny

        def halved(_: Array, carry: Any) -> Any:
            start, length = carry
            f = self.field(*self.inside(start + length * np.linspace(0, 1, 5)[:, None])[:2]) / units
            left, right = (np.max(np.abs(f[i] - 2 * f[i + 1] + f[i + 2]), 1) for i in (0, 2))
            return start + (right > left) * length / 2, length / 2

        return self.inside(fori_loop(0, _HALVINGS, halved, (np.zeros(len(self.widths)), np.float64(1)))[0])[:2]


def _with_tangents(program: Program, varying: Flags, n_states: int) -> Program:
    """A field, or conditions at the ends, for states that are followed by their tangents.

    The tangents of the `varying` constants come after the constants.
    """
    consts, rest = program.input_types[: len(varying)], program.input_types[len(varying) :]
    moving, n = select(varying, consts), rest[0].size

    def joint(*args: Array) -> list[Array]:
        given, others = args[: len(consts) + len(moving)], args[len(consts) + len(moving) :]
        point = [*given[: len(consts)], *[z[:n] for z in others[:n_states]], *others[n_states:]]
        tangents = [*merge(varying, given[len(consts) :]), *[z[n:] for z in others[:n_states]]]
        value, change = jvp_program(program, point, tangents + [None] * len(others[n_states:]), (True,))
        return [np.concatenate([*value, *change])]

    return program_of(joint, [*consts, *moving, *[Type((2 * n,), NUMBER.dtype)] * n_states, *rest[n_states:]])


class Collocation(Root):
    """The rule of a solution that has been found. Its operands are `(*consts, mesh, states)`, with the states flat."""

    _if_singular = "Make sure that the boundary conditions single out one solution"

    def __init__(self, field: Program, ends: Program, nodes: int, tolerance: float, name: str) -> None:
        self.field, self.ends, self.nodes, self.tolerance = field, ends, nodes, tolerance
        *consts, state, _ = field.input_types
        types = [*consts, Type((nodes,), NUMBER.dtype), Type((nodes * state.size,), NUMBER.dtype)]
        super().__init__(program_of(self._equations, types), program_of(lambda *args: [args[-1]], types), name)

    def cubics(self, *args: Array) -> Cubics:
        return Cubics(self.field, args[:-2], args[-2], args[-1].reshape(self.nodes, -1))

    def _equations(self, *args: Array) -> list[Array]:
        cubics = self.cubics(*args)
        return [np.concatenate([at(self.ends, *args[:-2], cubics.y[0], cubics.y[-1]), cubics.mismatch().ravel()])]

    @override
    def forward(
        self, args: Sequence[Array], tangents: Sequence[Array | None]
    ) -> tuple[list[Array], list[Array | None]]:
        self._inspect(args, nonzero_mask(tangents[:-2]))
        return super().forward(args, tangents)

    @override
    def record(self, args: Sequence[Array], needs_grad: Flags) -> tuple[list[Array], Pullback]:
        self._inspect(args, needs_grad[:-2])
        return super().record(args, needs_grad)

    @np.errstate(all="ignore")
    def _inspect(self, args: Sequence[Array], varying: Flags) -> None:
        """Raise, when the program runs, if the mesh is too coarse for the sensitivities, or if a jump moves."""
        if True not in varying:
            return
        *consts, mesh, states = point = constants(args)
        field, ends = _with_tangents(self.field, varying, 1), _with_tangents(self.ends, varying, 2)
        joint, n = Collocation(field, ends, self.nodes, self.tolerance, self.__name__), len(states) // self.nodes
        for directions in probe_directions(consts, varying):
            change = -self.jacobian.inverse(point).times(tangent_of(self.residual, point, [*directions, None, None]))
            both = np.concatenate([x.reshape(self.nodes, n) for x in (states, change)], 1).ravel()
            cubics = joint.cubics(*consts, *nonzeros(directions), mesh, both)
            if needs_watching(self.field, (*varying, True, False)):
                refuse = lambda s, z, d=directions: refuse_moving_jumps(
                    self.field, [*consts, z[:n], s], [*d, z[n:], None]
                )
                vmap(refuse)(*cubics.roughest())
            sizes = np.max(np.abs(cubics.y), 0) + np.sum(np.abs(np.diff(cubics.y, axis=0)), 0)
            # A sensitivity that is 0 comes out as rounding error, which no mesh resolves.
            error = largest(cubics.defect()[n:] / (sizes[n:] + 1e-6 * (sizes[:n] + largest(sizes[n:])) + 1e-300))
            require(
                ~(error > self.tolerance),
                error,
                message=f"the mesh of {self.__name__} suits its solution but not its derivative, whose residual is "
                "{:.3g}. Start from a mesh that is finer where the derivative changes fast",
            )
        # Nothing reads this result, but a higher derivative applies the joint problem's rule, which inspects in turn.
        joint([*args[:-2], *nonzeros(directions), mesh, both])
