"""Finds the stretches of a program in which one sequence of equations repeats, reading its operands as a loop would."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fad.backends.passes.rolling.numbering import Numbering

_NO_STACK, _CONSTANT = -1, -2  # in place of the number of a stack
_MAX_LAG = 4  # how many turns back an operand may have been computed
_MIN_TURNS, _MIN_EQUATIONS = 2 * _MAX_LAG, 200  # of a loop that is worth making
_MAX_PERIOD = 5000
_MAX_CANDIDATES = 12
_STACKING_COST = 8  # of one loose variable, in equations
_FIRST_LOOK = 64  # turns


class Repeat(NamedTuple):
    """Turns of `period` equations from `start`. `reads` has a row of operands for each.

    A `sliding` column reads the same result of its own turn, or of one that is at most `margin` turns back. Any other
    reads what exists before the loop. There are `margin` more such turns on either side.
    """

    start: int
    period: int
    reads: np.ndarray
    sliding: np.ndarray
    margin: int
    as_before: np.ndarray  # the columns in which the first turn reads just what the turn before it read

    @property
    def stop(self) -> int:
        return self.start + self.period * len(self.reads)


class Finder:
    """Whoever rolls up a repeat tells what became of its results, before asking for the next.

    `same_as` gives the variable that stands for each, and `stack_of` the number of the stack that it is a row of.
    """

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self.same_as = np.arange(len(numbering.atoms))
        self.same_as[numbering.n_variables :] -= len(numbering.atoms)
        self.stack_of = np.where(self.same_as < 0, _CONSTANT, _NO_STACK)

    def __iter__(self) -> Iterator[Repeat]:
        done = probe = 0
        while probe < len(self._numbering.kinds):
            repeats = (self._repeat_around(probe, period, done) for period in self._periods(probe))
            if repeat := next(filter(None, repeats), None):
                yield repeat
                done = probe = repeat.stop + repeat.margin * repeat.period
            else:
                probe += max(8, (probe - done) // 4)  # so irregular code is probed only a logarithmic number of times

    def _periods(self, probe: int) -> Iterator[int]:
        """The shortest distances at which the kinds of equation from `probe` on may repeat often enough."""
        text, period = self._numbering.text, 0
        for _ in range(_MAX_CANDIDATES):
            pattern = text[probe : probe + max(_MIN_TURNS * (period + 1), _MIN_EQUATIONS // 2)]
            period = text.find(pattern, probe + period + 1, probe + _MAX_PERIOD + len(pattern)) - probe
            if period < 0:
                return
            yield period

    def _repeat_around(self, probe: int, period: int, earliest: int) -> Repeat | None:
        kinds = self._numbering.kinds
        start = probe - _leading((kinds[earliest:probe] == kinds[earliest + period : probe + period])[::-1])
        # The first and last turns are often irregular, so one well inside is the model of the others.
        model = (probe - start) // period + self._equal_turns(probe, period, _FIRST_LOOK) // 2
        limit = model + _FIRST_LOOK
        while repeat := self._turns_like(model, start, period, self._equal_turns(start, period, limit)):
            if repeat.stop + repeat.margin * period < start + limit * period:
                return repeat if len(repeat.reads) >= max(_MIN_TURNS, _MIN_EQUATIONS / period) else None
            limit *= 4  # which keeps the work in proportion to what is found
        return None

    def _equal_turns(self, start: int, period: int, limit: int) -> int:
        """How many turns from `start` have the same kinds of equation, up to `limit`."""
        kinds = self._numbering.kinds[start : start + limit * period]
        kinds = kinds[: len(kinds) // period * period].reshape(-1, period)
        return _leading((kinds == kinds[0]).all(axis=1))

    def _turns_like(self, model: int, start: int, period: int, turns: int) -> Repeat | None:
        """Among `turns` from `start`, those on either side of the turn `model` that read as it does."""
        numbering = self._numbering
        if not _MAX_LAG <= model < turns - 1:
            return None
        reads = numbering.reads[numbering.first_read[start] : numbering.first_read[start + turns * period]]
        reads = self.same_as[reads].reshape(turns, -1)
        first, following = numbering.first_result[[start, start + period]]
        results = following - first
        relative = reads - first - results * np.arange(turns)[:, None]
        sliding = (relative[model] == relative[model + 1]) & (relative[model] >= -_MAX_LAG * results)
        stacks = self.stack_of[reads]
        stacked = (stacks[model] != _NO_STACK) & (stacks[model] == stacks[model + 1])
        fixed = reads[model] == reads[model + 1]
        if np.count_nonzero(~(sliding | stacked | fixed)) * _STACKING_COST > period:
            return None
        as_modelled = [relative == relative[model], stacks == stacks[model], reads == reads[model]]
        regular = np.select([sliding, stacked, fixed], as_modelled, reads < first).all(axis=1)
        margin = max(1, -(int(relative[model, sliding].min(initial=0)) // max(results, 1)))
        low, high = model - _leading(regular[:model][::-1]) + margin, model + _leading(regular[model:]) - margin
        if not regular[model + 1] or high <= low:
            return None
        return Repeat(start + low * period, period, reads[low:high], sliding, margin, reads[low] == reads[low - 1])


def _leading(flags: np.ndarray) -> int:
    """How many are true before the first that is false."""
    return len(flags) if flags.all() else int(flags.argmin())
