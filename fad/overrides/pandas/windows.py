"""The windows of a series or a frame, whose compiled routines would not take a traced column."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fad.array.operands import inexact, unsupported
from fad.core.arrays import Array
from fad.overrides.pandas.columns import REMEDY, reduced

Labeller = Callable[[Array], Any]
"""Gives an array the labels of the table."""


class Rolling:
    """`table.rolling(window)`."""

    def __init__(
        self, labelled: Labeller, table: Any, window: object, min_periods: int | None = None, **options: Any
    ) -> None:
        if options or not isinstance(window, int | np.integer):
            raise unsupported("this form of pandas' .rolling()", REMEDY)
        self._labelled, self._table, self._window = labelled, table, int(window)
        self._least = self._window if min_periods is None else min_periods

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def reduce(**options: Any) -> Any:
            values = inexact(self._table)
            padded = np.concatenate([np.full((self._window - 1, *values.shape[1:]), np.nan), values])
            windows = np.lib.stride_tricks.sliding_window_view(padded, self._window, axis=0)
            options = {"ddof": 1} | options if name in ("var", "std") else options
            return self._labelled(reduced(windows, name, True, self._least, **options))

        return reduce


def _decaying_sums(x: Array, decay: float) -> Array:
    """The recurrence `y[i] = x[i] + decay * y[i - 1]`, in steps that double."""
    for step in 2 ** np.arange((len(x) - 1).bit_length()):
        x = np.concatenate([x[:step], x[step:] + decay**step * x[:-step]])
    return x


class _Weighted:
    """The mean of all rows so far. Each has `weight`, or the first 1, which falls by `decay` at each step."""

    def __init__(self, labelled: Labeller, table: Any, least: int, decay: float, weight: float = 1.0) -> None:
        self._labelled, self._table, self._least, self._decay, self._weight = labelled, table, least, decay, weight

    def mean(self) -> Any:
        values = inexact(self._table).astype(np.float64)
        is_known = np.isfinite(values)  # pandas' windows take an infinity for a gap too
        counts = np.cumsum(is_known, axis=0)
        if self._weight != 1 and np.any(~is_known & (counts > 0)):
            raise unsupported("pandas' .ewm(adjust=False) over gaps", "Fill them first")
        weights = is_known * np.where(counts == 1, 1.0, self._weight)
        sums, totals = (_decaying_sums(x, self._decay) for x in (weights * np.where(is_known, values, 0), weights))
        rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
        latest = np.maximum.accumulate(is_known * rows, axis=0)  # over a long gap the weights would underflow
        means = np.take_along_axis(sums / np.where(is_known, totals, 1), latest, axis=0)
        return self._labelled(np.where(counts < max(self._least, 1), np.nan, means))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"pandas' .{name}() after .ewm() or .expanding()", REMEDY)


def expanding(labelled: Labeller, table: Any, min_periods: int = 1, method: str = "single") -> _Weighted:
    return _Weighted(labelled, table, min_periods, 1.0)


def ewm(labelled: Labeller, table: Any, *args: Any, **options: Any) -> _Weighted:
    window = pd.Series([0.0]).ewm(*args, **options)  # pandas checks the arguments
    if window.ignore_na or window.times is not None:
        raise unsupported("this form of pandas' .ewm()", REMEDY)
    alpha = pd.Series([0.0, 1.0]).ewm(window.com, window.span, window.halflife, window.alpha, adjust=False).mean()[1]
    return _Weighted(labelled, table, window.min_periods, 1 - alpha, 1.0 if window.adjust else alpha)


WINDOWS: dict[str, Callable[..., Any]] = {"rolling": Rolling, "expanding": expanding, "ewm": ewm}
