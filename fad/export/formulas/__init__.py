"""Decompositions for ONNX alone: what it has no operator for, and every other target has a kernel for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from fad.core.arrays import Array
from fad.core.ir import type_of
from fad.core.primitive import Primitive, Rule
from fad.export.formulas import arrays, elementwise, matrices  # noqa: F401
from fad.export.formulas.table import FORMULAS
from fad.export.operators import OPERATORS
from fad.primitives.elementwise import as_dtype

_UINT64 = np.dtype(np.uint64)
#: Besides the elementwise primitives, those that may be computed in a wider dtype, with their numbers of data operands.
_WIDENED = {"scatter_add": 2, "matmul": 2, "sum": 1, "prod": 1, "cumsum": 1}
_WIDENED |= {"max": 1, "min": 1, "argmax": 1, "argmin": 1, "argsort": 1}
#: Those that give the same bits for uint64 as for int64.
_SIGNLESS = {"add", "subtract", "multiply", "negative", "square", "equal", "sum", "prod", "cumsum", "matmul"}
_SIGNLESS |= {"scatter_add", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"}


@cache
def rules_of(primitive: Primitive) -> Sequence[Rule]:
    name = primitive.name
    is_arithmetic = primitive.elementwise and name not in ("cast", "where", "ldexp")
    widens = name in _WIDENED or (is_arithmetic and (name in OPERATORS or name in FORMULAS))
    return *FORMULAS.get(name, ()), *primitive.decompositions, *[partial(_in_a_wider_dtype, primitive)] * widens


def _in_a_wider_dtype(primitive: Primitive, *args: Array, **params: Any) -> Any:
    """Narrow and mixed dtypes, in one that has operators. Casting back wraps an integer, and makes `or` of a sum."""
    (out,), count = primitive.output_types(list(map(type_of, args)), params), _WIDENED.get(primitive.name, len(args))
    dtypes = {x.dtype for x in args[:count]}
    common = np.result_type(*dtypes, *[out.dtype] * (out.dtype.kind == "f"))
    wide = np.promote_types(common, np.float32) if common.kind in "fc" else np.dtype(np.int64)
    if dtypes == {wide} or (_UINT64 in dtypes and not (dtypes == {_UINT64} and primitive.name in _SIGNLESS)):
        return NotImplemented
    return as_dtype(primitive(*[as_dtype(x, wide) for x in args[:count]], *args[count:], **params), out.dtype)
