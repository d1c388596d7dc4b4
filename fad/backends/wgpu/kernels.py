"""Writes the shader of a nest. Each thread computes one element, or a share of one element's reduction."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from fad.backends.loops.affine import CHUNK, constant_of
from fad.backends.loops.nodes import INT, neutral
from fad.backends.loops.plan import ErrorMaker, Kernel, Op
from fad.backends.wgpu.arrays import width
from fad.backends.wgpu.operations import apply, decode, encode, type_name
from fad.backends.wgpu.passes import THREADS, axes_of, is_reduction, lanes_of
from fad.backends.wgpu.shader import Dispatch, Shader
from fad.backends.wgpu.storage import Layout

Errors = list[ErrorMaker]


def _combined(op: Op, a: str, b: str) -> str:
    return apply(op.detail, op.dtype, [a, b], [op.dtype] * 2)


class NestShader(Shader):
    """The shader of one nest.

    Its checks are appended to `errors`. A failed check records its position in that list, counting from 1, in the
    pool's status words. The run then continues, which is safe because indices are clamped.
    """

    def __init__(self, kernel: Kernel, layout: Layout, errors: Errors) -> None:
        (self.nest,), self.chunks, self.errors = kernel.nests, kernel.chunks, errors
        scattered = [
            op for op in self.nest.body if self.nest.extents and op.name == "accumulate" and not is_reduction(op)
        ]
        super().__init__(layout, {layout.places[op.buffer].storage for op in scattered if op.buffer})

    def dispatch(self) -> Dispatch:
        extents, body = self.nest
        if not extents:
            self._body()
            return self.finish(1, 1)
        kept, combined = axes_of(self.nest)
        shape, inner = [extents[axis] for axis in kept], [extents[axis] for axis in combined]
        totals = {f"total{n}": op for n, op in enumerate(body) if is_reduction(op)}
        lanes, items = lanes_of(self.nest), self.chunks * math.prod(shape)
        self.line(f"let item = group * {THREADS // lanes} + thread / {lanes};")
        self.line(f"let lane = thread % {lanes};")
        self.line(f"let busy = item < {self.integer(items)};")
        self.counters("item", *(([CHUNK, *kept], [self.chunks, *shape]) if self.chunks > 1 else (kept, shape)))
        for total, op in totals.items():
            self.line(f"var {total} = {self.constant(neutral(op.detail, op.dtype))};")
        with self.block("if busy"), self.block(self._loop(math.prod(inner), lanes) if combined else ""):
            self.counters("term", combined, inner)
            self._body()
        if lanes > 1:
            self._across_lanes(totals, lanes)
        with self.block("if busy & (lane == 0)"):
            for total, op in totals.items():
                self._update(op, total, None)
        return self.finish(-(-items * lanes // THREADS), THREADS)

    def _loop(self, terms: int, lanes: int) -> str:
        share = self.integer(-(-terms // self.chunks))
        self.line(f"let first = {f'chunk * {share}' if self.chunks > 1 else 0};")
        self.line(f"let end = min(first + {share}, {self.integer(terms)});")
        return f"for (var term = first + lane; term < end; term += {lanes})"

    def _across_lanes(self, totals: dict[str, Op], lanes: int) -> None:
        """Combine the threads' totals as a tree, through the workgroup's memory, into those of lane 0."""
        for total, op in totals.items():
            row = f"row_{type_name(op.dtype)}"
            declaration = f"var<workgroup> {row}: array<{type_name(op.dtype)}, {THREADS}>;"
            self.declarations += [declaration] * (declaration not in self.declarations)
            with self.block(f"for (var reach = {lanes // 2}; reach > 0; reach >>= 1u)"):
                self.line(f"{row}[thread] = {total};")
                self.line("workgroupBarrier();")
                self.line(f"let other = {row}[thread ^ reach];")
                self.line(f"{total} = {_combined(op, total, 'other')};")
                self.line("workgroupBarrier();")

    def _body(self) -> None:
        extents, body = self.nest
        for number, op in enumerate(body):
            args = [f"v{arg}" for arg in op.args]
            position = None if op.position is None else f"v{op.position}"
            if op.name == "check":
                self._check(op, *args)
            elif op.name == "store":
                assert op.buffer is not None
                with self.block(f"if {args[2]}") if len(args) > 2 else contextlib.nullcontext():
                    self.store(args[0], op.buffer, op.offset, position)
            elif op.name != "accumulate":
                self.line(f"let v{number} = {self._value(op, args, position)};")
            elif not extents:
                self._update(op, args[0], position)
            elif position is None:
                self.line(f"total{number} = {_combined(op, f'total{number}', args[0])};")
            else:
                self._update_atomically(op, args[0], position)

    def _value(self, op: Op, args: list[str], position: str | None) -> str:
        if op.buffer is not None:
            return self.load(op.buffer, op.offset, position)
        if op.name == "constant":
            return self.constant(np.frombuffer(op.detail, op.dtype)[0])
        if op.name == "index":
            return f"i64({self.integer(constant_of(op.offset))}{self.terms(op.offset)})"
        return apply(op.name, op.dtype, args, [self.nest.body[arg].dtype for arg in op.args])

    def _check(self, op: Op, holds: str, culprit: str) -> None:
        self.errors.append(op.detail)
        values = [self.constant(np.uint32(len(self.errors))), *encode(culprit, INT)]
        words = [self.word(self.layout.pool, str(n), written=True) for n in range(len(values))]
        with self.block(f"if !{holds} && {words[0]} == 0u"):
            for word, value in zip(words, values):
                self.line(f"{word} = {value};")

    def _update(self, op: Op, value: str, position: str | None) -> None:
        assert op.buffer is not None
        with self.block(""):
            self.line(f"let old = {self.load(op.buffer, op.offset, position)};")
            self.line(f"let both = {_combined(op, 'old', value)};")
            self.store("both", op.buffer, op.offset, position)

    def _update_atomically(self, op: Op, value: str, position: str) -> None:
        assert op.buffer is not None
        words, bits = self.words(op.buffer, op.offset, position, written=True), encode(value, op.dtype)
        if op.dtype.kind == "f":  # WGSL has no atomic floats, so this is a compare-and-swap loop
            with self.block("loop"):
                self.line(f"let seen = atomicLoad(&{words[0]});")
                self.line(f"let both = bitcast<u32>({decode(['seen'], op.dtype)} + {value});")
                self.line(f"if atomicCompareExchangeWeak(&{words[0]}, seen, both).exchanged {{ break; }}")
        elif width(op.dtype) == 2:  # a sum, whose carry goes to the high word
            self.line(f"atomicAdd(&{words[1]}, {bits[1]} + u32(atomicAdd(&{words[0]}, {bits[0]}) > ~{bits[0]}));")
        else:
            name = "atomicMax" if op.detail == "maximum" or op.dtype.kind == "b" else "atomicAdd"
            self.line(f"{name}(&{words[0]}, {bits[0]});")
