"""A compiled plan as a Python callable: it lends each call an arena, makes the outputs and serves the host calls."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fad.backends.llvm.assemble import Assembly
from fad.backends.llvm.machine import Library, host
from fad.backends.llvm.runtime import ARRAYS, CODE, FIRST_ERROR, NEXT, POOL, UNSUITABLE, runtime
from fad.backends.llvm.signature import ARENA, CULPRIT
from fad.backends.loops.affine import constant_of, factor_of
from fad.backends.loops.memory import ALIGNMENT
from fad.backends.loops.plan import HostCall, Plan, Strided
from fad.core.program import Program


class _Frame:
    """The memory of one running call."""

    def __init__(self, bases: np.ndarray, arena_bytes: int) -> None:
        memory = np.empty(arena_bytes + ALIGNMENT, np.uint8)
        self.arena = memory[-memory.ctypes.data % ALIGNMENT :]
        self.bases = bases.copy()
        self.bases[ARENA] = self.arena.ctypes.data
        self.address = ctypes.c_void_p(self.bases.ctypes.data)
        self.views: dict[int, np.ndarray] = {}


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
        self._slots, self._errors, self._end = assembly.slots, assembly.errors, assembly.end
        self._host_calls = {at: (call, assembly.words[at + NEXT]) for at, call in assembly.host_calls.items()}
        self._parallel, self._arena_bytes = assembly.parallel, plan.arena_bytes
        self._arity, self._types = len(program.inputs), program.output_types
        self._scalar_inputs = any(not type.shape for type in program.input_types)
        self._scalar_outputs = [number for number, type in enumerate(self._types) if not type.shape]
        self._idle: list[_Frame] = []

    def __call__(self, *args: Any) -> list[Any]:
        if len(args) != self._arity:
            raise TypeError(f"the program takes {self._arity} arrays, but was given {len(args)}")
        native, idle = self._runtime, self._idle
        if self._parallel and not native.pool.started:
            native.pool.start()
        try:
            frame = idle.pop()
        except IndexError:
            frame = _Frame(self._bases, self._arena_bytes)
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in self._types]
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
            arrays = tuple(np.require(np.asarray(array), requirements=["C", "A"]) for array in arrays)
            position = self._runtime.start(frame.address, arrays)
        with np.errstate(all="ignore"):
            while position != self._end:
                if position < 0:
                    raise self._errors[-position - FIRST_ERROR](int(frame.bases[CULPRIT]))
                while position in self._host_calls:
                    call, position = self._host_calls[position]
                    self._on_host(call, frame, arrays)
                position = self._runtime.resume(frame.address, position)

    def _on_host(self, call: HostCall, frame: _Frame, arrays: Sequence[np.ndarray]) -> None:
        primitive, params = call.equation.primitive, call.equation.params
        operands = [self._view(array, frame, arrays) for array in call.operands]
        results = [self._view(array, frame, arrays) for array in call.results]
        if primitive.name == "matmul":
            np.matmul(operands[0], operands[1], out=results[0])
            return
        if primitive.effect or any(map(callable, params.values())):
            operands = [x.copy() for x in operands]  # the user's code may keep them, and the arena will be reused
        values = primitive.impl(*(x if x.ndim else x[()] for x in operands), **params)
        for result, value in zip(results, values if primitive.multiple else [values]):
            result[...] = value

    def _view(self, array: Strided, frame: _Frame, arrays: Sequence[np.ndarray]) -> np.ndarray:
        view = frame.views.get(id(array))
        if view is not None:
            return view
        buffer, shape, offset = array
        if 0 in shape:
            return np.empty(shape, buffer.dtype)
        size = buffer.dtype.itemsize
        start, strides = constant_of(offset) * size, [factor_of(offset, axis) * size for axis in range(len(shape))]
        if buffer.offset is None and buffer.data is None:
            return np.ndarray(shape, buffer.dtype, arrays[self._slots[buffer] - ARRAYS], start, strides)
        memory = frame.arena[buffer.offset :] if buffer.data is None else buffer.data
        view = frame.views[id(array)] = np.ndarray(shape, buffer.dtype, memory, start, strides)
        return view
