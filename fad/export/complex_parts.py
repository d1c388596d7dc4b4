"""Complex arrays, which ONNX cannot compute with. Their decompositions need only to split, join and move them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fad.core.ir import Equation, Type, Var
from fad.export.graph import BOOL, Graph, Tensor
from fad.export.operators import OPERATORS, STORED, Emit, fourier_transform

COMPLEX = frozenset(map(np.dtype, "FD"))

#: The primitives that treat the real and the imaginary part alike, and apart.
_PART_BY_PART = frozenset("reshape broadcast transpose concatenate slice gather scatter where cumsum".split())  # noqa: SIM905


def _real(type_: Type) -> Type:
    return Type(type_.shape, np.finfo(type_.dtype).dtype) if type_.dtype in COMPLEX else type_


def _part(g: Graph, z: Tensor, number: int) -> Tensor:
    """The real or the imaginary part. An operand that is not complex, such as an index, serves for both."""
    if z.type.dtype not in COMPLEX:
        return z
    if z.name in g.constants:
        return Tensor(g.constant(g.constants[z.name][..., number]), _real(z.type))
    if z.name not in g.parts:
        g.parts[z.name] = [g("Gather", z, part, axis=-1) for part in range(2)]
    return Tensor(g.parts[z.name][number], _real(z.type))


def _joined(g: Graph, parts: Sequence[str]) -> str:
    """The join is pruned if only its parts are read, as most are."""
    z = g("Concat", *[g("Unsqueeze", part, [-1]) for part in parts], axis=-1)
    g.parts[z] = parts
    return z


def _from_parts(g: Graph, out: Type, *parts: Tensor) -> str:
    return _joined(g, [x.name if x.type.shape == out.shape else g("Expand", x, out.shape) for x in parts])


def _cast(g: Graph, out: Type, x: Tensor, dtype: np.dtype[Any]) -> str:
    real = _real(out).dtype
    if x.type.dtype not in COMPLEX:
        return _joined(g, [g.cast(x, real), g("Expand", real.type(0), out.shape)])
    parts = [g.cast(_part(g, x, number), real) for number in range(2)]
    return _joined(g, parts) if dtype in COMPLEX else g("Or", *parts) if dtype == BOOL else parts[0]


def _on_each_part(emit: Emit, g: Graph, out: Type, *args: Tensor, **params: Any) -> str:
    return _joined(g, [str(emit(g, _real(out), *[_part(g, x, n) for x in args], **params)) for n in range(2)])


def emitter_of(equation: Equation) -> Emit | None:
    """The function that adds an equation's nodes to a graph, if there is one."""
    name, dtypes = equation.primitive.name, [x.type.dtype for x in (*equation.inputs, *equation.outputs)]
    if COMPLEX.isdisjoint(dtypes) or name == "check":
        return next((emit for emit, accepts in OPERATORS.get(name, ()) if accepts(equation)), None)
    if name in _PART_BY_PART:
        emit = emitter_of(
            Equation(equation.primitive, tuple(Var(_real(x.type)) for x in equation.inputs), (), equation.params)
        )
        return emit and partial(_on_each_part, emit)
    match name:
        case "complex" if dtypes[0] == dtypes[1] == _real(equation.outputs[0].type).dtype:
            return _from_parts
        case "imag":
            return lambda g, out, z: _part(g, z, 1).name
        case "cast" if set(dtypes) <= STORED | COMPLEX:
            return _cast
        case "fft" | "ifft":
            return partial(fourier_transform, is_inverse=name == "ifft")
    return None
