"""A compiled plan as a Python callable: it gives each call an arena, makes the outputs and serves the host calls."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from numpy import empty  # for hot paths, since a look-up on `np` is slow

from fad.backends.arenas import idle_frames, new_arena
from fad.backends.llvm.assemble import Assembly
from fad.backends.llvm.machine import Library, host
from fad.backends.llvm.runtime import ARRAYS, CODE, FIRST_ERROR, NEXT, POOL, UNSUITABLE, runtime
from fad.backends.llvm.signature import ARENA, CULPRIT
from fad.backends.loops.plan import Buffer, HostCall, Plan, Strided
from fad.core.ir import Program
from fad.primitives.products import is_long_product


class _Frame:
    """The memory of one running call."""

    def __init__(self, bases: np.ndarray, arena: np.ndarray) -> None:
        self.arena = arena
        self.bases = bases.copy()
        self.bases[ARENA] = self.arena.ctypes.data
        self.address = ctypes.c_void_p(self.bases.ctypes.data)
        self.views: dict[_Host, list[Any]] = {}


class _Host:
    """A host call, on views of the frame's arena, of constants and of the call's own arrays."""

    def __init__(self, call: HostCall, slots: dict[Buffer, int], following: int) -> None:
        self._primitive, self._params = call.equation.primitive, call.equation.params
        self._arrays, self._count, self._following = call.operands + call.results, len(call.operands), following
        self._scalars = [number for number, array in enumerate(call.operands) if not array.shape]
        self._outside = [
            (number, slots[array.buffer.borrows or array.buffer] - ARRAYS, array.viewer())
            for number, array in enumerate(self._arrays)
            if array.buffer.offset is None and array.buffer.data is None and array.buffer.size
        ]
        is_plain_product = self._primitive.name == "matmul" and not self._params
        self._is_blas = is_plain_product and not is_long_product(call.equation.inputs[0].type)
        # User code may keep a reference to its operands, so it gets copies: the arena will be reused.
        self._copies = self._primitive.effect or any(map(callable, self._params.values()))

    def run(self, frame: _Frame, arrays: Sequence[np.ndarray]) -> int:
        """Run the call, and return the position of the next instruction."""
        if self not in frame.views:
            frame.views[self] = [_lasting_view(array, frame) for array in self._arrays]
        views = frame.views[self].copy()
        for number, slot, view in self._outside:
            views[number] = view(arrays[slot])
        if self._is_blas:
            np.matmul(*views)
            return self._following
        for number in self._scalars:
            views[number] = views[number][()]
        operands = [x.copy() for x in views[: self._count]] if self._copies else views[: self._count]
        values = self._primitive.impl(*operands, **self._params)
        for result, value in zip(views[self._count :], values if self._primitive.multiple else [values]):
            result[...] = value
        return self._following


def _lasting_view(array: Strided, frame: _Frame) -> np.ndarray | None:
    buffer = array.buffer
    if 0 in array.shape:
        return np.empty(array.shape, buffer.dtype)
    memory = buffer.data if buffer.offset is None else frame.arena[buffer.offset :]
    return None if memory is None else array.viewer()(memory)


class Executable:
    def __init__(self, program: Program, plan: Plan) -> None:
        self._runtime = native = runtime()
        assembly = Assembly(plan, host())
        self._library = Library(assembly.compile())
        self._code = np.array(assembly.words, np.int64)
        own = {code.name for code in assembly.codes.values()}
        addresses = {n: (self._library if n in own else native.library).address(n) for n in {*assembly.calls.values()}}
        self._code[list(assembly.calls)] = [addresses[name] for name in assembly.calls.values()]
        self._bases = np.zeros(ARRAYS + len(assembly.slots), np.int64)
        self._bases[[POOL, CODE]] = native.pool.address, self._code.ctypes.data
        for buffer, slot in assembly.slots.items():
            if buffer.data is not None:
                self._bases[slot] = buffer.data.ctypes.data
        self._constants = [buffer.data for buffer in assembly.slots]  # kept alive for the pointers in `_bases`
        self._errors, self._end = assembly.errors, assembly.end
        self._host_calls = {
            position: _Host(call, assembly.slots, assembly.words[position + NEXT])
            for position, call in assembly.host_calls.items()
        }
        self._parallel, self._arena_bytes = assembly.parallel, plan.arena_bytes
        self._arity, self._types = len(program.inputs), list(map(tuple, program.output_types))
        self._scalar_inputs = any(not type.shape for type in program.input_types)
        self._scalar_outputs = [number for number, type in enumerate(program.output_types) if not type.shape]
        self._idle = idle_frames(plan.arena_bytes, partial(_Frame, self._bases))

    def __call__(self, *args: Any) -> list[Any]:
        if len(args) != self._arity:
            raise TypeError(f"the program takes {self._arity} arrays, but was given {len(args)}")
        native, idle = self._runtime, self._idle
        if self._parallel and not native.pool.started:
            native.pool.start()
        try:
            frame = idle.pop()
        except IndexError:
            frame = _Frame(self._bases, new_arena(self._arena_bytes))
        try:
            outputs = [*starmap(empty, self._types)]
            arrays = (*map(np.asarray, args), *outputs) if self._scalar_inputs else (*args, *outputs)
            position = native.start(frame.address, arrays)
            if position != self._end:
                self._finish(frame, arrays, position)
        finally:
            idle.append(frame)
        for number in self._scalar_outputs:
            outputs[number] = outputs[number][()]
        return outputs

    def _finish(self, frame: _Frame, arrays: tuple[Any, ...], position: int) -> None:
        if position == UNSUITABLE:
            arrays = tuple([np.require(np.asarray(array), requirements=["C", "A"]) for array in arrays])
            position = self._runtime.start(frame.address, arrays)
        with np.errstate(all="ignore"):
            while position != self._end:
                if position < 0:
                    raise self._errors[-position - FIRST_ERROR](int(frame.bases[CULPRIT]))
                while position in self._host_calls:
                    position = self._host_calls[position].run(frame, arrays)
                position = self._runtime.resume(frame.address, position)
