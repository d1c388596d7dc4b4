"""Reverse mode for a one-step method: the adjoint of each step, last first, with checkpoints.

That is stable where solving backwards in time is not, and its cost does not depend on the number of inputs. The steps
are stored a segment at a time. The start of segment `p` is kept in the slot whose number is the count of ones in `p`,
so the slots always hold `p` with each of its low bits cleared. With `m` segments, going back takes log2(m) checkpoints
and at most `m log2(m) / 2` segments more.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fad.array.indexing import taken
from fad.array.operands import converted
from fad.core import tree
from fad.core.arrays import Array, ArrayLike
from fad.core.ir import Program, Type
from fad.core.primitive import Flags
from fad.primitives.rules import zeros
from fad.solvers.discontinuities import refuse_moving_jumps
from fad.solvers.solving import at, tangent_of
from fad.transforms.control.cond import cond
from fad.transforms.control.scan import plain_scan
from fad.transforms.control.while_loop import plain_while
from fad.transforms.masks import merge, nonzeros, select

if TYPE_CHECKING:
    from fad.solvers.stepping import Progress, Stepper

_SLOTS = 28
_SEGMENT_ELEMENTS = 1 << 20  # of the states of one segment, with at most `_LONGEST` steps
_SHORTEST, _LONGEST = 16, 1024


def probe_directions(args: Sequence[Array], varying: Flags) -> list[list[Array | None]]:
    """Two random directions, whose tangents show the error of every sensitivity at once.

    In one each number changes in proportion to its size, so that units do not matter. In the other it changes by at
    least about 1, since its size says nothing of its units when it is nearly 0.
    """
    rng = np.random.default_rng(0)

    def along(x: Array, least: float) -> Array:
        parts = rng.choice([-1, 1], (2, *x.shape)) * rng.uniform(0.5, 1.5, (2, *x.shape))
        noise = parts[0] + 1j * parts[1] if x.dtype.kind == "c" else parts[0]
        return converted(noise * np.maximum(np.abs(x), least), x.dtype)

    return [merge(varying, [along(x, least) for x in select(varying, args)]) for least in (0.0, 1.0)]


class Adjoint:
    """One backward solve for `field`. The operands are `(*consts, y0, times, solution)`.

    The steps must suit the sensitivities too, so the tangents in two `probe_directions` are solved for alongside.
    With `watch`, it raises at a jump whose place depends on what is differentiated.
    """

    def __init__(self, method: Stepper, field: Program, args: Sequence[Array], needs_grad: Flags, watch: bool) -> None:
        *self.consts, self.y0, self.times, self.solution = args
        needs_grad = needs_grad[: len(self.consts) + 1]
        self.field, self.needs_grad, self.n = field, needs_grad, len(self.y0)
        self.method, self.watch = method.for_tangents(), watch
        self.directions = probe_directions(args[:-2], needs_grad)
        self.scheme = self.method.scheme(field, self.consts, self._slopes)
        self.length = int(np.clip(_SEGMENT_ELEMENTS // max(self.n, 1), _SHORTEST, _LONGEST))

    def _tangents(self, z: Array) -> list[list[Array | None]]:
        return [[*d[:-1], z[i * self.n : (i + 1) * self.n], None] for i, d in enumerate(self.directions, 1)]

    def _slopes(self, z: Array, t: Array) -> Array:
        point = [*self.consts, z[: self.n], t]
        return np.concatenate([at(self.field, *point), *[tangent_of(self.field, point, d) for d in self._tangents(z)]])

    def _segment(self, start: tuple[Progress, Array], gap: Array, count: Array) -> Any:
        """Take a segment's attempts from `start`, which has the number of the next time to reach.

        Returns the end, the `gap` of `run` so far, and a row for each attempt: whether it was kept; the number of the
        time at which it landed, or 0; and its time, length, state and saved arrays.
        """

        def attempt(now: Progress, target: Array, gap: Array, cache: Any) -> Any:
            end = taken(self.times, target, 0)
            after, step, trial = self.method.attempt(self.scheme, end, now, cache)
            for tangents in self._tangents(after.y) if self.watch else ():
                refuse_moving_jumps(self.field, [*self.consts, after.y[: self.n], after.t], tangents)
            kept = trial.ratio <= 1
            landed, states = kept & (after.t == end), [x[..., : self.n] for x in (now.y, *trial.saved)]
            gap = np.where(landed, np.maximum(gap, np.abs(after.y[: self.n] - taken(self.solution, target, 0))), gap)
            return (after, target + landed, gap, trial.cache), (kept, np.where(landed, target, 0), now.t, step, states)

        def step(carry: Any, _: None) -> Any:
            now, target, *_ = carry
            states = [zeros(Type((*shape, self.n), self.y0.dtype)) for shape in [(), *self.scheme.saved_shapes]]
            nothing = np.False_, np.int64(0), np.float64(0), np.float64(0), states
            return cond((target < count) & now.can_go_on(), attempt, lambda *same: (same, nothing), *carry)

        (now, target, gap, _), rows = plain_scan(step, (*start, gap, self.scheme.empty_cache()), length=self.length)
        return (now, target), gap, rows

    def _retreat(self, rows: Any, g: Array, found: Any) -> Any:
        """Pull `found`, the cotangents so far and whether all went well, back through the `rows` of a segment."""

        def pull(carry: Any, row: Any) -> Any:
            (g_y, totals, fine), cache = carry
            t, h, (y, *saved), g_here = row
            g_y, totals, cache, worked = self.scheme.pull(y, saved, cache, t, h, g_y + g_here, totals)
            return (g_y, totals, fine & worked), cache

        def step(carry: Any, row: Any) -> Any:
            return cond(row[0], pull, lambda carry, _: carry, carry, row[1:]), None

        kept, landings, *steps = rows
        g_rows = np.where(landings[:, None] > 0, taken(g, landings, 0), 0)
        return plain_scan(step, (found, self.scheme.empty_cache()), (kept, *steps, g_rows), reverse=True)[0][0]

    def run(self, g: Array, count: ArrayLike) -> tuple[list[Array], Array, list[Array], Array]:
        """Pull back `g`, of which the first `count` rows matter.

        Returns the cotangents; whether the adjoint's iterations converged; the arguments of `require_arrival`; and the
        gap, which is how far each element of this solve strayed from the given solution.
        """
        z0 = np.concatenate([self.y0, *[zeros(self.y0) if d[-1] is None else d[-1] for d in self.directions]])
        first = self.method.start(self.scheme, z0, self.times), np.int64(1)

        def iteration(state: Any) -> Any:
            position, last, slots, found, ending, gap = state
            slot = np.sum((position >> np.arange(_SLOTS - 1)) & 1)
            (now, target), gap, rows = self._segment(tree.map(lambda x: taken(x, slot, 0), slots), gap, count)
            ended, arrived = (target >= count) | ~now.can_go_on(), target >= count
            back = ended | (position == last)
            found = cond(back & (arrived | ~ended), self._retreat, lambda *same: same[-1], rows, g, found)
            # The last slot is a spare, which takes the write when there is no going forward.
            following = np.where(back, _SLOTS - 1, np.sum((position + 1 >> np.arange(_SLOTS - 1)) & 1))
            for stack, x in zip(tree.leaves(slots), tree.leaves((now, target)), strict=True):
                stack[following] = x
            here = arrived, now.t, now.h, now.ratio, now.attempts
            ending = [np.where(ended, a, b) for a, b in zip(here, ending, strict=True)]
            last = np.where(ended & ~arrived, -1, np.where(back, position - 1, last))
            return np.where(back, position & (position - 1), position + 1), last, slots, found, ending, gap

        totals = merge(self.needs_grad[:-1], [zeros(x) for x in select(self.needs_grad[:-1], self.consts)])
        slots = tree.map(lambda x: np.broadcast_to(x, (_SLOTS, *x.shape)), first)
        ending = [np.False_, *[np.float64(0)] * 3, np.int64(0)]
        state = np.int64(0), np.int64(2**62), slots, (zeros(self.y0), totals, np.True_), ending, np.abs(zeros(self.y0))
        *_, (g_y0, totals, converged), ending, gap = plain_while(lambda state: state[1] >= 0, iteration, state)
        return [*nonzeros(totals), *[g_y0 + g[0]] * self.needs_grad[-1]], converged, ending, gap
