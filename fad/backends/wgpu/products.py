"""The tiled matrix product. A workgroup computes a square of the result from strips that it loads together."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fad.backends.loops.affine import Index, Shape, factor_of, identity, substitute
from fad.backends.loops.nodes import broadcast_point
from fad.backends.loops.plan import HostCall, Strided
from fad.backends.wgpu.shader import Dispatch, Shader
from fad.backends.wgpu.storage import Layout

_SIDE = 8  # threads along a tile's edge, each with 4 x 4 results; also the terms in a strip
_TILE = 4 * _SIDE
_DEPTH = 4096  # terms in one dispatch, which bounds its loops and the rounding of its sums


def is_product(call: HostCall) -> bool:
    """Whether a host call is a matrix product that was left to BLAS, which this module replaces on the GPU."""
    matrices = all(len(array.shape) > 1 and array.buffer.dtype == np.float32 for array in call.operands)
    return call.equation.primitive.name == "matmul" and matrices


def product(call: HostCall, layout: Layout) -> Iterator[Dispatch]:
    (a, b), (result,) = call.operands, call.results
    *batch, rows, columns = result.shape
    inner, down, across = a.shape[-1], -(-rows // _TILE), -(-columns // _TILE)
    for first in range(0, inner, _DEPTH):
        s = Shader(layout)
        s.declarations += [f"var<workgroup> {name}: array<vec4<f32>, {_SIDE**2}>;" for name in ("left", "right")]
        sizes = {"rows": rows, "columns": columns, "down": down, "across": across, "matrices": math.prod(batch)}
        for name, value in {**sizes, "first": first, "end": min(first + _DEPTH, inner)}.items():
            s.line(f"let {name} = {s.integer(value)};")
        s.line("let matrix = group / (down * across);")
        s.counters("min(matrix, matrices - 1)", range(len(batch)), batch)
        s.line(f"let x = thread % {_SIDE}; let y = thread / {_SIDE};")
        s.line(f"let top = group / across % down * {_TILE}; let column = group % across * {_TILE} + 4 * x;")
        s.line("var total = mat4x4<f32>();")
        with s.block(f"for (var strip = first; strip < end; strip += {_SIDE})"):
            s.line("let k = min(strip + y, end - 1);")
            lefts = [_element(s, a, batch, f"min(top + 4 * x + {n}, rows - 1)", "k") for n in range(4)]
            rights = [_element(s, b, batch, "k", f"min(column + {n}, columns - 1)") for n in range(4)]
            for name, elements in ("left", lefts), ("right", rights):
                s.line(f"{name}[thread] = select(vec4<f32>(), vec4({', '.join(elements)}), strip + y < end);")
            s.line("workgroupBarrier();")
            with s.block(f"for (var term = 0; term < {_SIDE**2}; term += {_SIDE})"):
                s.line("let u = left[term + y]; let v = right[term + x];")
                s.line("total += mat4x4(u.x * v, u.y * v, u.z * v, u.w * v);")
            s.line("workgroupBarrier();")
        with s.block("for (var n = 0; n < 16; n++)"):
            s.line("let i = top + 4 * y + n / 4; let j = column + n % 4;")
            with s.block("if (matrix < matrices) & (i < rows) & (j < columns)"):
                earlier = f" + {_element(s, result, batch, 'i', 'j')}" if first else ""
                s.store(f"total[n / 4][n % 4]{earlier}", result.buffer, *_address(s, result, batch, "i", "j"))
        yield s.finish(math.prod(batch) * down * across, _SIDE**2)


def _address(s: Shader, array: Strided, batch: list[int], row: str, column: str) -> tuple[Index, str]:
    own: Shape = array.shape[:-2]
    matrix = substitute(array.offset, [*broadcast_point(identity(tuple(batch)), own), 0, 0])
    down, across = (s.integer(factor_of(array.offset, len(own) + n)) for n in range(2))
    return matrix, f"{row} * {down} + {column} * {across}"


def _element(s: Shader, array: Strided, batch: list[int], row: str, column: str) -> str:
    return s.load(array.buffer, *_address(s, array, batch, row, column))
