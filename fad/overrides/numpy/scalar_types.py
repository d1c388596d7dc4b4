"""`np.float64(x)` and the other scalar types, called as conversions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fad.array.operands import converted, operand
from fad.capture.runtime.placeholders import TRACED, classify_args
from fad.core.overrides import intercepts
from fad.core.values import as_result


def _scalar_type(kind: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        if len(args) != 1 or classify_args(args) != TRACED:
            return kind(*args)
        x = operand(args[0])
        return x.astype(kind) if x.shape else as_result(converted(x, kind))

    return call


for _kind in {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}:
    intercepts(_kind)(_scalar_type(_kind))
