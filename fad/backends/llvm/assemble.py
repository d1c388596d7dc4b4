"""Turns a plan into the runtime's table of instructions and the functions that they call."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from fad.backends.llvm.builder import Function
from fad.backends.llvm.kernels import StraightEmitter
from fad.backends.llvm.machine import Processor, compile_objects
from fad.backends.llvm.nests import LoopEmitter
from fad.backends.llvm.runtime import ARRAYS, FIRST_ERROR, FUNCTION, NEXT, OTHER, PATIENCE
from fad.backends.llvm.signature import ARENA, Signature
from fad.backends.llvm.threads import ALONE, THEN_SLEEP, THEN_SPIN
from fad.backends.loops.affine import constant_of
from fad.backends.loops.plan import (
    Branch,
    Buffer,
    Copy,
    ErrorMaker,
    Fill,
    HostCall,
    Kernel,
    LibraryCall,
    Plan,
    Step,
    While,
    walk,
)

_STEP_WORK, _HOST_WORK = 50, 20_000
_MANY_KERNELS = 32  # beyond this, kernels take their constants as operands, so that more of them share code
_OPTIMISED_OPS = 3000  # beyond this, kernels with little to do for their size are compiled without optimisation
_REPAYS_OPTIMISING = 1000  # iterations of a kernel's loops
_NEGLIGIBLE = 0.004  # a share of the work that is not worth optimising
_WORTH_A_POOL = 300_000  # the work of a whole program, whose caller may have to wake the threads
_WORTH_WAKING = 3_000_000
_BLAS_THREADS_FROM = 100 * 100  # elements
_LOOP_ITERATIONS = 1000  # a guess at the length of a `while`, and the most iterations in one call of a kernel


@dataclass
class _Code:
    """The function that a set of equal kernels share."""

    name: str
    function: Function
    ops: int
    overwrites: set[int]  # the buffers that it stores whole, so they need no fill; numbered as in the signature
    work: int = 0


class Assembly:
    """The instruction table of a plan, and the kernels that it calls.

    `words` is the table. Function addresses are not known until the code is loaded, so `calls` maps each position that
    needs one to the function's name.
    """

    def __init__(self, plan: Plan, processor: Processor) -> None:
        self.processor = processor
        self.words: list[int] = []
        self.calls: dict[int, str] = {}
        self.host_calls: dict[int, HostCall] = {}
        self.errors: list[ErrorMaker] = []
        self.slots = {buffer: ARRAYS + number for number, buffer in enumerate(plan.inputs + plan.outputs)}
        self.codes: dict[Hashable, _Code] = {}
        self._shared: list[int] = []  # the positions of the instructions that have several chunks
        self._total_work = 0
        self._blank: dict[Buffer, Fill] = {}  # fills that are deferred until a kernel shows whether it needs them
        self._general = sum(isinstance(step, Kernel) for step in walk(plan.steps)) > _MANY_KERNELS
        self._uses_blas = any(map(_is_threaded, walk(plan.steps)))
        self._block(plan.steps, 1)
        self.end = self._instruction(None, [])
        self.parallel = bool(self._shared) and self._total_work > _WORTH_A_POOL
        for position in () if self.parallel else self._shared:
            self.words[position + PATIENCE] = ALONE

    def compile(self) -> list[bytes]:
        """Object code for the kernels.

        Optimising makes compilation several times slower, so only the kernels that do most work for their size get it.
        """
        fast: dict[str, Function] = {}
        quick: dict[str, Function] = {}
        budget, remaining = _OPTIMISED_OPS, sum(code.work for code in self.codes.values())
        for code in sorted(self.codes.values(), key=lambda code: -code.work / code.ops):
            budget -= code.ops
            affordable = budget > 0 or code.work > _REPAYS_OPTIMISING * code.ops
            (fast if affordable and remaining > _NEGLIGIBLE * self._total_work else quick)[code.name] = code.function
            remaining -= code.work
        return compile_objects(fast, quick, self.processor)

    def locate(self, buffer: Buffer) -> tuple[int, int]:
        """The slot in `bases` of the memory that holds `buffer`, and its byte offset there."""
        if buffer.offset is not None:
            return ARENA, buffer.offset
        return self.slots.setdefault(buffer.borrows or buffer, ARRAYS + len(self.slots)), 0

    def _status_of(self, error: ErrorMaker) -> int:
        """The status that a kernel returns to have `error` raised."""
        self.errors.append(error)
        return FIRST_ERROR + len(self.errors) - 1

    def _patience(self, work: int) -> int:
        """Whether a kernel uses the thread pool, and how long the pool's threads then spin before they sleep.

        BLAS's threads spin long after a call and compete for the cores. So in a program that calls BLAS, only a long
        kernel runs in parallel, and the pool does not spin.
        """
        if not self._uses_blas:
            return THEN_SPIN
        return THEN_SLEEP if work > _WORTH_WAKING else ALONE

    def _instruction(self, name: str | None, operands: list[int], work: int = 0, chunks: int = 1) -> int:
        position = len(self.words)
        self.words += [0, chunks, self._patience(work), min(work + _STEP_WORK, 1 << 60), 0, 0, *operands]
        self.words[position + NEXT] = len(self.words)
        if chunks > 1:
            self._shared.append(position)
        if name:
            self.calls[position] = name
        return position

    def _block(self, steps: list[Step], iterations: int) -> None:
        for step in steps:
            match step:
                case Kernel():
                    self._kernel(step, iterations)
                case Fill(neutral=True):
                    self._blank[step.buffer] = step
                case Fill():
                    self._fill(step)
                case Copy(buffer, source):
                    self._instruction("copy", [*self.locate(buffer), *self.locate(source), buffer.nbytes], buffer.size)
                case HostCall():
                    self.host_calls[self._instruction(None, [])] = step
                    self._total_work += 0 if step.rare else iterations * _host_work(step)
                case LibraryCall():
                    self._library_call(step, iterations)
                case While(flag, body):
                    entry = self._test(flag)
                    if len(body) == 1 and isinstance(body[0], Kernel) and not body[0].nests[0].extents:
                        last = self._kernel(body[0], iterations, step)
                    else:
                        self._block(body, iterations * _LOOP_ITERATIONS)
                        last = self._test(flag)
                    self.words[last + OTHER] = self.words[entry + OTHER]
                    self.words[entry + NEXT] = len(self.words)
                case Branch(flag, if_false, if_true):
                    entry = self._test(flag)
                    self._block(if_false, iterations)
                    leave = self._test(flag)  # a jump: both of its exits lead past the other branch
                    self.words[entry + OTHER] = len(self.words)
                    self._block(if_true, iterations)
                    self.words[leave + NEXT] = self.words[leave + OTHER] = len(self.words)

    def _library_call(self, call: LibraryCall, iterations: int) -> None:
        """The operands are as `library.routines.Arguments` reads them."""
        operands = []
        for buffer, _, offset in call.arrays:
            slot, start = self.locate(buffer)
            operands += [slot, start + constant_of(offset) * buffer.dtype.itemsize]
        operands += [self._status_of(call.error) if call.error else 0, *call.words]
        self.words[self._instruction(None, operands, call.work, call.chunks) + FUNCTION] = call.address
        self._total_work += iterations * call.work

    def _fill(self, step: Fill) -> None:
        buffer, data = step.buffer, step.value.tobytes()
        pattern = np.frombuffer(data + bytes(-len(data) % 8), np.int64).tolist()
        operands = [*self.locate(buffer), buffer.nbytes, len(data), *pattern]
        self._instruction("fill" if any(data) else "clear", operands, buffer.size)

    def _test(self, flag: Buffer) -> int:
        """Add a conditional jump on `flag`. Both exits lead to the next instruction until the caller patches one."""
        position = self._instruction("test", list(self.locate(flag)))
        self.words[position + OTHER] = len(self.words)
        return position

    def _kernel(self, kernel: Kernel, iterations: int, loop: While | None = None) -> int:
        """Add a call of a kernel. With a `loop`, the kernel is that loop's whole body and iterates by itself."""
        signature = Signature(kernel, self.locate, self._status_of, self._general and not loop, self._blank)
        key = id(loop) if loop else signature.key
        code = self.codes.get(key) or self.codes.setdefault(key, self._emit(kernel, signature, loop))
        for buffer, number in signature.buffers.items():
            fill = self._blank.pop(buffer, None)
            if fill and number not in code.overwrites:
                self._fill(fill)
        work = kernel.work * (_LOOP_ITERATIONS if loop else 1)
        code.work += work * iterations
        self._total_work += work * iterations
        return self._instruction(code.name, signature.operands, work, kernel.chunks)

    def _emit(self, kernel: Kernel, signature: Signature, loop: While | None) -> _Code:
        name, ops = f"kernel{len(self.codes)}", 1 + sum(len(nest.body) for nest in kernel.nests)
        if kernel.nests[0].extents:
            nests = LoopEmitter(kernel, signature)
            nests.emit(self.processor.register_bytes, self._blank)
            return _Code(name, nests.f, ops, {signature.buffers[buffer] for buffer in nests.whole})
        straight = StraightEmitter(kernel, signature)
        if loop:
            straight.emit_repeated(loop, _LOOP_ITERATIONS)
        else:
            straight.emit()
        return _Code(name, straight.f, ops, set())


def _is_threaded(call: Step) -> bool:
    """Guess whether a step starts BLAS's threads. A host call does if it takes a large float matrix as a whole."""
    if not isinstance(call, HostCall):
        return isinstance(call, LibraryCall) and call.threaded
    if call.rare:
        return False
    matrices = [array for array in call.operands if len(array.shape) > 1 and array.buffer.dtype.kind in "fc"]
    large = any(array.shape[-2] * array.shape[-1] >= _BLAS_THREADS_FROM for array in matrices)
    return large and not call.equation.primitive.elementwise and not {"axis", "axes"} & set(call.equation.params)


def _host_work(call: HostCall) -> int:
    terms = call.operands[0].shape[-1] // 8 if call.equation.primitive.name == "matmul" else 0
    return _HOST_WORK + sum(array.buffer.size for array in call.results) * (1 + terms)
