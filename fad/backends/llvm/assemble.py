"""Turns a plan into the runtime's table of instructions and the functions that they call."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from fad.backends.llvm.builder import Function, i64
from fad.backends.llvm.kernels import StraightEmitter, kernel_function
from fad.backends.llvm.machine import Processor, compile_objects
from fad.backends.llvm.nests import LoopEmitter
from fad.backends.llvm.runtime import ARRAYS, FIRST_ERROR, FUNCTION, NEXT, OPERANDS, OTHER, PATIENCE
from fad.backends.llvm.signature import ARENA, Signature
from fad.backends.llvm.threads import ALONE, THEN_SLEEP, THEN_SPIN
from fad.backends.loops.affine import constant_of
from fad.backends.loops.chunks import MAX_CHUNKS, shares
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
_ALLOCATED_OPS = 3000  # beyond this, kernels with little to do for their size are compiled with the least effort
_OPTIMISED_OPS = 1500  # a function is optimised if it does the share of the work that its ops are of this many
_REPAYS_ALLOCATING, _REPAYS_OPTIMISING = 1000, 30_000  # work for each op, which repays that effort in any program
_NEGLIGIBLE = 0.004  # a share of the work that is not worth optimising
_WORTH_A_POOL = 300_000  # the work of a whole program, whose caller may have to wake the threads
_CHUNK_BYTES = 1 << 18
_WORTH_WAKING = 3_000_000
_BLAS_THREADS_FROM = 100 * 100  # elements
_LOOP_ITERATIONS = 1000  # a guess at the length of a `while`, and the most iterations in one call of a kernel


class _Part(NamedTuple):
    """A function, with its size and its share of its kernel's work."""

    name: str
    function: Function
    ops: int
    share: float


@dataclass
class _Code:
    """The functions that a set of equal kernels share. The first is the kernel, and calls any others."""

    parts: list[_Part]
    overwrites: set[int]  # the buffers that it stores whole, so they need no fill; numbered as in the signature
    work: int = 0

    @property
    def name(self) -> str:
        return self.parts[0].name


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

        The more work a function does for its size, the more effort it gets. Allocating its registers takes half as long
        again as the least effort, and optimising it four times as long. Each makes it about a tenth faster.
        """
        fast: dict[str, Function] = {}
        quick: dict[str, Function] = {}
        parts = [(code.work * part.share, part) for code in self.codes.values() for part in code.parts]
        budget, remaining = _ALLOCATED_OPS, sum(work for work, _ in parts)
        for work, (name, function, ops, _) in sorted(parts, key=lambda pair: -pair[0] / pair[1].ops):
            budget -= ops
            affordable = budget > 0 or work > _REPAYS_ALLOCATING * ops
            (fast if affordable and remaining > _NEGLIGIBLE * self._total_work else quick)[name] = function
            if work < ops * min(_REPAYS_OPTIMISING, self._total_work / _OPTIMISED_OPS):
                function.attributes += " optnone noinline"
            remaining -= work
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
        for number, step in enumerate(steps):
            match step:
                case Kernel(follows=True):
                    pass
                case Kernel():
                    later = (steps[n] for n in range(number + 1, len(steps)))
                    self._stages([step, *takewhile(lambda x: isinstance(x, Kernel) and x.follows, later)], iterations)
                case Fill(neutral=True):
                    self._blank[step.buffer] = step
                case Fill():
                    self._fill(step)
                case Copy(buffer, source):
                    self._move_bytes("copy", buffer, source)
                case HostCall():
                    self.host_calls[self._instruction(None, [])] = step
                    self._total_work += 0 if step.rare else iterations * _host_work(step)
                case LibraryCall():
                    self._library_call(step, iterations)
                case While(flag, body):
                    entry = self._test(flag)
                    if len(body) == 1 and isinstance(body[0], Kernel) and not body[0].nests[0].extents:
                        last = self._instruction(*self._call_of(body[0], iterations, step))
                    else:
                        self._block(body, iterations * _repeats(step))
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
        if any(data):
            pattern = np.frombuffer(data + bytes(-len(data) % 8), np.int64).tolist()
            self._instruction("fill", [*self.locate(buffer), buffer.nbytes, len(data), *pattern], buffer.size)
        else:
            self._move_bytes("clear", buffer)

    def _move_bytes(self, name: str, *buffers: Buffer) -> None:
        """Threads share a long copy or clearing, so that each finds its part in its own cache afterwards."""
        total, places = buffers[0].nbytes, [word for buffer in buffers for word in self.locate(buffer)]
        chunks = min(MAX_CHUNKS, 1 << shares(total / _CHUNK_BYTES).bit_length() - 1)
        self._instruction(name, [*places, total, -(-total // (64 * chunks)) * 64], buffers[0].size, chunks)

    def _test(self, flag: Buffer) -> int:
        """Add a conditional jump on `flag`. Both exits lead to the next instruction until the caller patches one."""
        position = self._instruction("test", list(self.locate(flag)))
        self.words[position + OTHER] = len(self.words)
        return position

    def _stages(self, kernels: list[Any], iterations: int) -> None:
        """Add a call of a kernel or, for several, one that takes each chunk through all of them."""
        calls = [self._call_of(kernel, iterations) for kernel in kernels]
        head = self._instruction("stages", [0, 0], sum(c[2] for c in calls), calls[0][3]) if len(calls) > 1 else None
        first, *_ = [self._instruction(*call) for call in calls]
        if head is not None:
            self.words[head + NEXT] = len(self.words)
            self.words[head + OPERANDS : first] = first, len(self.words)

    def _call_of(self, kernel: Kernel, iterations: int, loop: While | None = None) -> tuple[str, list[int], int, int]:
        """The arguments of a kernel's instruction, after adding the fills that it needs.

        With a `loop`, the kernel is that loop's whole body and iterates by itself.
        """
        signature = Signature(kernel, self.locate, self._status_of, self._general and not loop, self._blank)
        key = id(loop) if loop else signature.key
        code = self.codes.get(key) or self.codes.setdefault(key, self._emit(kernel, signature, loop))
        for buffer, number in signature.buffers.items():
            fill = self._blank.pop(buffer, None)
            if fill and number not in code.overwrites:
                self._fill(fill)
        work = kernel.work * (min(_repeats(loop), _LOOP_ITERATIONS) if loop else 1)
        code.work += work * iterations
        self._total_work += work * iterations
        return code.name, signature.operands, work, kernel.chunks

    def _emit(self, kernel: Kernel, signature: Signature, loop: While | None) -> _Code:
        name = f"kernel{len(self.codes)}"
        if kernel.nests[0].extents:
            nests = LoopEmitter(kernel, signature)
            functions = nests.emit(self.processor.register_bytes, self._blank)
            return _Code(_parts(name, kernel, functions), {signature.buffers[buffer] for buffer in nests.whole})
        straight = StraightEmitter(kernel, signature)
        if loop:
            straight.emit_repeated(loop, _LOOP_ITERATIONS)
        else:
            straight.emit()
        return _Code(_parts(name, kernel, [straight.f]), set())


def _repeats(loop: While) -> int:
    """How often each step of a loop runs. A body whose buffers rotate holds several iterations."""
    copies = 1 + sum(isinstance(step, Branch) and step.flag is loop.flag for step in walk(loop.body))
    return -(-(loop.iterations or _LOOP_ITERATIONS) // copies)


def _parts(name: str, kernel: Kernel, functions: list[Function]) -> list[_Part]:
    """Each nest has a function of its own, since a stencil's edges and corners are much code and little work."""
    if len(functions) == 1:
        return [_Part(name, functions[0], 1 + len(kernel.nests[0].body), 1)]
    caller, work = kernel_function(), max(kernel.work, 1)
    parts = [
        _Part(f"{name}_{number}", function, 1 + len(nest.body), nest.work / work)
        for number, (nest, function) in enumerate(zip(kernel.nests, functions))
    ]
    for part in parts:
        caller.call(f"@{part.name}", "i64", 0, *caller.parameters, indirect=True)
    caller.finish(i64(0))
    return [_Part(name, caller, len(parts), 0), *parts]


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
