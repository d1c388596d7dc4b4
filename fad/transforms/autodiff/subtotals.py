"""Keeps the cotangent of a float32 or float16 variable accurate when the tape adds very many terms to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import Atom
from fad.primitives.elementwise import add, as_dtype
from fad.primitives.summation import LONGEST_RUN, is_too_long


class Subtotals:
    """Moves a running total aside before it has too many terms, so that the next terms start a new one."""

    __slots__ = ("_terms", "aside")

    def __init__(self) -> None:
        self._terms: dict[Atom, int] = {}
        self.aside: dict[Atom, Array] = {}  # in single precision

    def make_room(self, totals: dict[Atom, Any], var: Atom, *, sparse: bool) -> None:
        """Call before adding a term to `totals[var]`. Cheap `sparse` terms must not each cost a pass over the total."""
        terms = self._terms[var] = self._terms.get(var, 1) + 1
        if is_too_long(terms, var.type.dtype) and not (sparse and terms * LONGEST_RUN < var.type.size):
            self._terms[var] = 1
            self.aside[var] = self._plus(var, totals.pop(var))

    def restore(self, totals: dict[Atom, Any], variables: Iterable[Atom]) -> None:
        """Complete the totals of these variables, which get no more terms."""
        for var in variables:
            if var in self.aside:
                total = self._plus(var, totals[var]) if var in totals else self.aside.pop(var)
                totals[var] = as_dtype(total, var.type.dtype)

    def _plus(self, var: Atom, total: Array) -> Array:
        total = as_dtype(total, np.promote_types(total.dtype, np.float32))
        return add(self.aside.pop(var), total) if var in self.aside else total
