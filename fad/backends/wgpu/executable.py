"""A program as a Python callable that queues dispatches, and waits for the GPU only where the host needs a value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fad.backends import numpy as numpy_backend
from fad.backends.loops import Target, lower
from fad.backends.loops.coverage import kernel_test
from fad.backends.loops.nodes import INT
from fad.backends.loops.plan import Branch, Buffer, HostCall, Kernel, Step, Strided, While, walk
from fad.backends.on_device import on_host
from fad.backends.wgpu.arrays import DeviceArray, from_words, is_double, memory_of, refuse_double, to_words
from fad.backends.wgpu.device import Span, the_device
from fad.backends.wgpu.kernels import Errors, NestShader
from fad.backends.wgpu.operations import DTYPES, computes
from fad.backends.wgpu.passes import into_dispatches, rewrite, within_bindings
from fad.backends.wgpu.products import is_product, product
from fad.backends.wgpu.scalars import split_off_numbers
from fad.backends.wgpu.shader import Dispatch
from fad.backends.wgpu.storage import STATUS_WORDS, Layout, Storage, words_in
from fad.core.errors import warn
from fad.core.ir import Program

TARGET = Target(DTYPES, computes, inline_product=32**3, most_taps=np.inf)
has_loop_kernel = kernel_test(TARGET)
_BATCH = 256  # dispatches in one submission


class _Launch(NamedTuple):
    pipeline: Any
    numbers: Any
    storages: list[Storage]
    groups: int


class _Frame(NamedTuple):
    """What one running call needs besides its arguments and results. `bindings` are by the id of their launch."""

    memory: dict[Storage, Any]
    bindings: dict[int, Any]


class Executable:
    def __init__(self, program: Program) -> None:
        for type in program.input_types:
            if type.shape:
                refuse_double(type)
        self.device = device = the_device()
        early, rest = split_off_numbers(program)
        self._early = numpy_backend.build(early)
        self._early_inputs = [program.inputs.index(v) for v in early.inputs]
        self._types = program.output_types
        self.inputs, self.steps, self.outputs = lower(rest, TARGET)
        self.layout = layout = Layout(self.inputs + self.outputs)
        rewrite(self.steps, into_dispatches)
        rewrite(self.steps, lambda kernel: within_bindings(kernel, device, layout.is_pooled))
        layout.place(self.steps)
        device.require_room(max((place.storage.words for place in layout.places.values()), default=0))
        self._constants = {
            layout.places[buffer].storage: device.constant(to_words(buffer.data))
            for buffer in layout.places
            if buffer.data is not None and not layout.is_pooled(buffer)
        }
        self.errors: Errors = []
        self.launches = {id(step): list(map(self._launch, self._dispatches(step))) for step in walk(self.steps)}
        self._idle: list[_Frame] = []
        calls = [step for step in walk(self.steps) if isinstance(step, HostCall)]
        _warn_of([call for call in calls if not call.rare and not is_product(call)])

    def _dispatches(self, step: Step) -> Iterator[Dispatch]:
        if isinstance(step, Kernel) and step.nests[0].body and 0 not in step.nests[0].extents:
            yield NestShader(step, self.layout, self.errors).dispatch()
        elif isinstance(step, HostCall) and is_product(step):
            yield from product(step, self.layout)

    def _launch(self, dispatch: Dispatch) -> _Launch:
        numbers = self.device.upload(dispatch.numbers, "UNIFORM|COPY_DST")
        return _Launch(self.device.pipeline(dispatch.source), numbers, dispatch.storages, dispatch.groups)

    def _new_frame(self) -> _Frame:
        places, pool = self.layout.places, self.layout.pool
        outside = {places[buffer].storage for buffer in self.inputs + self.outputs}
        temporary = {pool, *(place.storage for place in places.values())} - outside - set(self._constants)
        memory = {storage: self.device.allocate(storage.words) for storage in temporary}
        for buffer, (storage, start) in places.items():
            if buffer.data is not None and storage is pool:
                self.device.write(memory[pool], start, to_words(buffer.data))
        return _Frame(memory | self._constants, {})

    def __call__(self, *args: Any) -> list[Any]:
        device = the_device()
        numbers = self._early(*[on_host(args[n]) for n in self._early_inputs])
        given = [memory_of(x) for x in (*numbers, *args)]
        results = [device.allocate(words_in(buffer)) for buffer in self.outputs]
        places = [self.layout.places[buffer] for buffer in self.inputs + self.outputs]
        outside = {place.storage: memory for place, memory in zip(places, given + results, strict=True)}
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            run = _Run(self, frame, outside)
            run.block(self.steps)
            if any(type(x) is DeviceArray for x in args):
                run.fetch([])
                return list(map(DeviceArray, results, self._types))
            arrays = [x.reshape(type.shape) for x, type in zip(run.fetch(self.outputs), self._types)]
            return [x if x.ndim else x[()] for x in arrays]
        finally:
            self._idle.append(frame)


class _Run:
    """One call."""

    def __init__(self, executable: Executable, frame: _Frame, outside: dict[Storage, Any]) -> None:
        self.executable, self.device, self.layout = executable, executable.device, executable.layout
        self.frame, self.memory = frame, frame.memory | outside
        self.bindings: dict[int, Any] = {}  # those that involve an argument or a result, and so last for one call
        self.queued: list[tuple[Any, Any, int]] = []
        self.iterations: dict[Buffer, int] = {}  # how many more times the flag of each scan will be found true
        if executable.errors:
            self.device.write(self.memory[self.layout.pool], 0, np.zeros(STATUS_WORDS, np.uint32))

    def block(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, While):
                if step.iterations is not None:
                    self.iterations[step.flag] = step.iterations
                while self._test(step.flag):
                    self.block(step.body)
                self.iterations.pop(step.flag, None)
            elif isinstance(step, Branch):
                self.block(step.if_true if self._test(step.flag) else step.if_false)
            elif isinstance(step, HostCall) and not is_product(step):
                self._on_host(step)
            else:
                for launch in self.executable.launches[id(step)]:
                    self._queue(launch)

    def _test(self, flag: Buffer) -> bool:
        if flag not in self.iterations:
            return bool(self.fetch([flag])[0][0])
        self.iterations[flag] -= 1
        return self.iterations[flag] >= 0

    def _queue(self, launch: _Launch) -> None:
        bindings = self.frame.bindings.get(id(launch)) or self.bindings.get(id(launch))
        if bindings is None:
            bindings = self.device.bind(launch.pipeline, [launch.numbers, *map(self.memory.get, launch.storages)])
            lasting = all(storage in self.frame.memory for storage in launch.storages)
            (self.frame.bindings if lasting else self.bindings)[id(launch)] = bindings
        self.queued.append((launch.pipeline, bindings, launch.groups))
        if len(self.queued) == _BATCH:
            self._submit()

    def _submit(self) -> None:
        if self.queued:
            self.device.submit(self.queued)
            self.queued = []

    def _span(self, buffer: Buffer) -> Span:
        storage, start = self.layout.places[buffer]
        return Span(self.memory[storage], start, words_in(buffer))

    def fetch(self, buffers: Sequence[Buffer]) -> list[np.ndarray]:
        """The contents of `buffers` after all the steps so far. Raises the error of any failed check."""
        self._submit()
        if not buffers and not self.executable.errors:
            return []
        status, *contents = self.device.read(
            [Span(self.memory[self.layout.pool], 0, STATUS_WORDS), *map(self._span, buffers)]
        )
        if status[0]:
            raise self.executable.errors[status[0] - 1](from_words(status[1:], INT).item())
        return [from_words(words, buffer.dtype) for words, buffer in zip(contents, buffers)]

    def _on_host(self, call: HostCall) -> None:
        primitive = call.equation.primitive
        operands = map(_view, call.operands, self.fetch([array.buffer for array in call.operands]))
        with np.errstate(all="ignore"):
            values = primitive.impl(*operands, **call.equation.params)
        for result, value in zip(call.results, values if primitive.multiple else [values]):
            (memory, start, _), contents = self._span(result.buffer), np.empty(result.buffer.size, result.buffer.dtype)
            if contents.size:
                result.viewer()(contents)[...] = value
            self.device.write(memory, start, to_words(contents))


def _view(array: Strided, contents: np.ndarray) -> Any:
    if 0 in array.shape:
        return np.empty(array.shape, contents.dtype)
    return array.viewer()(contents)[()]


def _warn_of(calls: list[HostCall]) -> None:
    names, double = [], False
    for call in calls:
        dtypes = [array.buffer.dtype for array in call.results + call.operands]
        foreign = next((f" in {dtype}" for dtype in dtypes if dtype not in DTYPES), "")
        names.append(call.equation.primitive.name + foreign)
        double |= any(map(is_double, dtypes))
    if names:
        warn(
            f"there is no GPU kernel for {', '.join(dict.fromkeys(names))}, so NumPy computes that on the host, with "
            "copies both ways" + ". Cast NumPy's float64 constants to float32, or use Python floats" * double
        )
