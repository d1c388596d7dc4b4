"""Emits a kernel's loop nests, with explicit vectors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

from fad.backends.llvm.builder import Function, Value, constant, element_of, i64, integers
from fad.backends.llvm.kernels import Emitter, kernel_function, literal, stored_as
from fad.backends.llvm.order import Order, choose_order, dependencies, depths
from fad.backends.loops.affine import CHUNK, constant_of, factor_of, terms_of
from fad.backends.loops.chunks import GRANULE
from fad.backends.loops.nodes import neutral
from fad.backends.loops.plan import EFFECTS, Buffer, Nest, Op

_BLOCK = 32  # a sum is a tree with this many branches at each level


class LoopEmitter(Emitter):
    """Each op is placed in the outermost loop that it can be, and is a vector if it varies along the vector loop.

    There is no scalar tail. The last vector steps back to end where the axis ends, and the lanes that it repeats
    are masked out of sums.
    """

    def emit(self, register_bytes: int, blank: Iterable[Buffer]) -> list[Function]:
        """Emit a function for each nest.

        `blank` buffers are due to be filled with a reduction's neutral value just before the kernel. Those that end up
        in `whole` need no fill, because the kernel stores each of their sums complete.
        """
        kernel = self.kernel
        orders = [choose_order(kernel, nest, register_bytes) for nest in kernel.nests]
        blank = () if kernel.in_place else blank  # in place, repeated lanes are wrong and must be masked out
        self.whole = {buffer for buffer in blank if _written_once(buffer, kernel.nests, orders)}
        return [self._nest(nest, order) for nest, order in zip(kernel.nests, orders)]

    def _nest(self, nest: Nest, order: Order) -> Function:
        self.f = f = kernel_function()
        self.nest, self.order, self._factors = nest, order, {}
        self.pointers: dict[Hashable, tuple[Value, int]] = {}
        for key in dict.fromkeys((op.buffer, terms_of(op.offset)) for op in nest.body if op.buffer is not None):
            word, first = self.signature.pointers[key]
            base = f.load(f.at(f.parameters[0], self.operand(word)), "ptr")
            self.pointers[key] = f.at(base, self.operand(word + 1), "i8"), first
        self.counters = {CHUNK: self.f.parameters[2]}
        self.mask: Value | None = None
        masks = dependencies(nest.body)
        self.levels = [depths(order.loops)[mask] for mask in masks]
        self.varies = [order.vector is not None and bool(mask >> order.vector & 1) for mask in masks]
        self._level(0)
        f.finish(i64(0))
        return f

    def _level(self, depth: int) -> dict[int, Value]:
        """Emit what lies inside `depth` loops. Returns its contribution to each sum that is written further out."""
        body, (loops, vector, _, _) = self.nest.body, self.order
        for number, op in enumerate(body):
            if op.name not in EFFECTS and self.levels[number] == depth:
                self.values[number] = self._value(number, op)
        if depth == len(loops):
            for number in [number for number, op in enumerate(body) if op.name == "store"]:
                self._write(number, self._unless_repeated(number, self._wide(body[number].args[0])))
            sums = {number: self._wide(op.args[0]) for number, op in enumerate(body) if op.name == "accumulate"}
        else:
            sums = self._loop(depth)
        for number in list(sums):
            due = self.levels[number] == depth
            repeats = self.mask and vector in loops[:depth] and (due or loops[depth - 1] == vector)
            if self.mask and repeats and not (self.varies[number] and body[number].buffer in self.whole):
                sums[number] = self.f.select(self.mask, sums[number], self._neutral(number))
            if due:
                self._write(number, sums.pop(number))
        return sums

    def _unless_repeated(self, number: int, x: Value) -> Value:
        """The value to store. In place, repeated lanes have read results, not operands, so they keep what is there."""
        if not (self.mask and self.kernel.in_place):
            return x
        return self.f.select(self.mask, x, self._value(number, self.nest.body[number]._replace(name="load")))

    def _loop(self, depth: int) -> dict[int, Value]:
        f, (loops, vector, width, _), chunks = self.f, self.order, self.kernel.chunks
        axis, body = loops[depth], self.nest.body
        n, step = self.nest.extents[axis], width if axis == vector else 1
        sums = [number for number, op in enumerate(body) if op.name == "accumulate" and self.levels[number] <= depth]
        blocked = any(body[number].detail == "add" and body[number].dtype.kind in "fc" for number in sums)

        def iteration(counter: Value) -> dict[int, Value]:
            self.counters[axis] = counter
            if n % step:
                self.counters[axis] = f.intrinsic("smin", counter, n - step)
                repeated = f.convert("trunc", f.binary("sub", counter, self.counters[axis]), "i32")
                self.mask = f.compare("sge", integers(range(step), "i32"), f.splat(repeated, step))
            return self._level(depth + 1)

        def run(start: Value, stop: Value, stride: int, may_be_empty: bool = False) -> dict[int, Value]:
            totals = {number: f.variable(self._neutral(number)) for number in sums}
            entered = f.compare("slt", start, stop) if may_be_empty else constant("i1", 1)
            with f.when(entered), f.loop(start, stop, stride) as counter:
                if stride == step:
                    parts = iteration(counter)
                else:
                    parts = run(counter, f.intrinsic("smin", f.binary("add", counter, stride), stop), stride // _BLOCK)
                for number, part in parts.items():
                    total = f.load(totals[number], part.element, part.width)
                    f.store(totals[number], self._combine(number, total, part))
            return {number: f.load(totals[number], element_of(body[number].dtype), width) for number in sums}

        cut = chunks > 1 and axis == self.kernel.axis
        if n == step and not cut:
            return iteration(i64(0))
        stride = step
        while blocked and n // (chunks if cut else 1) > 2 * _BLOCK * stride:
            stride *= _BLOCK
        return run(*self._chunk(n), stride, n < chunks) if cut else run(i64(0), i64(n), stride)

    def _chunk(self, n: int) -> tuple[Value, Value]:
        """The start and stop of this call's chunk of an axis of length `n`."""
        f, chunk, chunks = self.f, self.counters[CHUNK], self.kernel.chunks
        granule = GRANULE if n >= GRANULE * chunks else 1
        start, stop = (
            f.binary("mul", f.binary("udiv", f.binary("mul", number, n // granule), chunks), granule)
            for number in (chunk, f.binary("add", chunk, 1))
        )
        return start, f.select(f.compare("slt", chunk, chunks - 1), stop, n)

    def _neutral(self, number: int) -> Value:
        op = self.nest.body[number]
        return self.f.splat(literal(neutral(op.detail, op.dtype).tobytes(), op.dtype), self.order.width)

    def _combine(self, number: int, a: Value, b: Value) -> Value:
        op = self.nest.body[number]
        return self.combine(op.detail, op.dtype, a, b)

    def _wide(self, number: int) -> Value:
        return self.f.splat(self.values[number], self.order.width)

    def _value(self, number: int, op: Op) -> Value:
        f, (_, vector, width, _) = self.f, self.order
        varies = self.varies[number]
        if op.name == "load":
            places = self._places(number)
            if len(places) > 1:
                return f.vector([self.load(place, op.dtype) for place in places])
            return self._forwards(op, self.load(places[0], op.dtype, width * varies))
        if op.name == "index":
            index = self._offset(op, constant_of(op.offset))
            if vector is None or not varies:
                return index
            steps = integers([lane * factor_of(op.offset, vector) for lane in range(width)])
            return f.binary("add", f.splat(index, width), steps)
        return self.compute(self.nest.body, op, [self._wide(arg) if varies else self.values[arg] for arg in op.args])

    def _write(self, number: int, x: Value) -> None:
        op, places = self.nest.body[number], self._places(number)
        if x.width and not self.varies[number]:
            x = self._across(number, x) if op.name == "accumulate" else self.f.lane(x, x.width - 1)
        if op.buffer in self.whole:
            op = op._replace(name="store")
        if len(places) > 1:
            for lane, place in enumerate(places):
                self.write(op, place, self.f.lane(x, lane))
        else:
            self.write(op, places[0], self._forwards(op, x))

    def _across(self, number: int, x: Value) -> Value:
        """A horizontal reduction: the lanes of `x`, combined by halves."""
        f = self.f
        while x.width > 2:
            half = x.width // 2
            x = self._combine(number, f.shuffle(x, range(half)), f.shuffle(x, range(half, x.width)))
        return self._combine(number, f.lane(x, 0), f.lane(x, 1))

    def _stride(self, op: Op) -> int:
        return 0 if self.order.vector is None else factor_of(op.offset, self.order.vector)

    def _forwards(self, op: Op, x: Value) -> Value:
        """Convert between lane order and memory order, which differ for an access with a stride of -1."""
        return self.f.shuffle(x, range(x.width)[::-1]) if self._stride(op) == -1 else x

    def _offset(self, op: Op, start: int) -> Value:
        total = i64(start)
        for axis, factor in terms_of(op.offset):
            term = self.counters[axis] if factor == 1 else self.f.binary("mul nsw", self.counters[axis], factor)
            total = term if total == i64(0) else self.f.binary("add nsw", term, total)
        return total

    def _places(self, number: int) -> list[Value]:
        """One pointer if an access is a scalar or a run of memory, and otherwise one for each lane."""
        f, op, width = self.f, self.nest.body[number], self.order.width
        element, stride = stored_as(op.dtype), self._stride(op)
        pointer, first = self.pointers[op.buffer, terms_of(op.offset)]
        pointer = f.at(f.at(pointer, self._offset(op, 0), element), constant_of(op.offset) - first, element)
        if op.position is not None:
            position = self.values[op.position]
            if position.width:
                return [
                    f.at(f.at(pointer, f.lane(position, lane), element), lane * stride, element)
                    for lane in range(width)
                ]
            pointer = f.at(pointer, position, element)
        if abs(stride) > 1:
            return [f.at(pointer, lane * stride, element) for lane in range(width)]
        return [f.at(pointer, 1 - width, element) if stride == -1 else pointer]


def _written_once(buffer: Buffer, nests: list[Nest], orders: list[Order]) -> bool:
    """Whether the sums in a buffer cover it, and each is finished in registers."""
    written = []
    for (extents, body), order in zip(nests, orders):
        for op in body:
            if op.buffer is buffer:
                axes = {axis for axis, _ in terms_of(op.offset)}
                if op.name != "accumulate" or op.position is not None or axes != set(order.loops[: len(axes)]):
                    return False
                written.append((op.offset, math.prod(extents[axis] for axis in axes)))
    return sum(size for _, size in written) == buffer.size and len(dict(written)) == len(written)
