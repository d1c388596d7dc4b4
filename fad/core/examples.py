"""Which of the values that a trace has computed for its guards it keeps. The others are computed again on demand."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable

from fad.core.ir import Var, bytes_of

_FIRST_BUDGET = 32 << 20  # bytes
_SMALL = 512  # bytes: no more than the equation itself takes


class Eviction:
    """Evicts the values that were used longest ago, once together they exceed a budget.

    The budget doubles whenever an evicted value is needed after all, so a trace computes again only a few times.
    """

    def __init__(self) -> None:
        self._budget, self._total = _FIRST_BUDGET, 0
        self._idle: OrderedDict[Var, int] = OrderedDict()
        self._evictable: set[Var] = set()

    def begin(self, inputs: Iterable[Var], outputs: list[Var]) -> None:
        """A computation is about to read `inputs` and to assign `outputs`. All stay until they are released."""
        for var in (*inputs, *outputs):
            self._total -= self._idle.pop(var, 0)
        if not self._evictable.isdisjoint(outputs):
            self._budget *= 2

    def allow(self, variables: Iterable[Var]) -> None:
        """These can be computed again with no side effect."""
        self._evictable.update([var for var in variables if bytes_of(var) > _SMALL])

    def release(self, variables: Iterable[Var]) -> list[Var]:
        """The computation has no more use for these. Returns the variables whose values are to be dropped."""
        evicted = []
        while self._total > self._budget:
            var, size = self._idle.popitem(last=False)
            self._total -= size
            evicted.append(var)
        for var in variables:
            if var in self._evictable and var not in self._idle:
                self._idle[var] = size = bytes_of(var)
                self._total += size
        return evicted
