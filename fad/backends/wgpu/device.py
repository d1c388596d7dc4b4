"""The process's one GPU: its limits, its memory and its compiled pipelines. Nothing else here imports wgpu."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Hashable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fad.backends.constants import fingerprint
from fad.backends.requirements import WGPU
from fad.core.errors import BackendError
from fad.process.locks import first_use

WORD = 4  # bytes
_INT64 = "shader-int64"
_STORAGE = "STORAGE|COPY_SRC|COPY_DST"
_CACHED_PIPELINES = 512  # besides those that compiled functions hold
_MAX_QUEUED = 32  # submissions that may wait for the GPU, each holding its buffers
_BEST_FIRST = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}  # any other type of adapter ranks 2


class Span(NamedTuple):
    """`words` words of a GPU buffer, from word `start`."""

    memory: Any
    start: int
    words: int


def _adapters(gpu: Any) -> Iterator[Any]:
    """wgpu's own choice, which follows its environment variables, and then every adapter, best first."""
    with contextlib.suppress(RuntimeError):  # it has no choice to offer
        if (preferred := gpu.request_adapter_sync(power_preference="high-performance")) is not None:
            yield preferred
    yield from sorted(gpu.enumerate_adapters_sync(), key=lambda a: _BEST_FIRST.get(a.info["adapter_type"], 2))


def _first_usable_device(wgpu: ModuleType) -> Any:
    failures, refusals = (RuntimeError, OSError, wgpu.GPUError), []
    try:
        for adapter in _adapters(wgpu.gpu):
            if _INT64 not in adapter.features:
                refusals.append(f"{adapter.summary} lacks 64-bit integers")
                continue
            try:
                return adapter.request_device_sync(required_features=[_INT64])  # with the adapter's own limits
            except failures as error:
                refusals.append(f"{adapter.summary}: {error}")
    except failures as error:
        refusals.append(str(error))
    reasons = " ".join("; ".join(dict.fromkeys(refusals)).split()) or "the system lists none"
    raise BackendError(
        f"The 'wgpu' back end found no GPU adapter that it can use ({reasons}). Install a driver for Vulkan, Metal or "
        "DirectX 12, or use the default back end. Debian's mesa-vulkan-drivers and libvulkan1 give one in software"
    )


class Device:
    def __init__(self) -> None:
        if (obstacle := WGPU.obstacle("wgpu")) is not None:
            raise BackendError(obstacle)
        import wgpu

        self._device = _first_usable_device(wgpu)
        limits = self._device.limits
        self.process = os.getpid()
        self.max_bytes = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 32)
        self.max_bindings = limits["max-storage-buffers-per-shader-stage"]
        self.max_groups = limits["max-compute-workgroups-per-dimension"]
        self.pipeline = functools.lru_cache(_CACHED_PIPELINES)(self._compile)
        self._refusal = wgpu.GPUError
        self._submissions = itertools.count(1)
        self._constants: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def _compile(self, source: str) -> Any:
        module = self._device.create_shader_module(code=source)
        return self._device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})

    def require_room(self, words: int) -> None:
        if words * WORD > self.max_bytes:
            raise BackendError(
                f"an array of {words * WORD:,} bytes is past this GPU's limit of {self.max_bytes:,} bytes an array. "
                "Work in smaller batches, or use the default back end"
            )

    def allocate(self, words: int, usage: str = _STORAGE) -> Any:
        try:
            return self._device.create_buffer(size=max(words, 1) * WORD, usage=usage)
        except self._refusal as error:
            raise BackendError(f"the GPU has no room for {words * WORD:,} more bytes. Use smaller batches") from error

    def upload(self, words: np.ndarray, usage: str = _STORAGE) -> Any:
        self.require_room(words.size)
        memory = self.allocate(words.size, usage)
        self.write(memory, 0, words)
        return memory

    def constant(self, words: np.ndarray) -> Any:
        """A buffer that holds `words` and is never written. Functions with equal constants share one."""
        key = fingerprint(words)
        with first_use:
            if (memory := self._constants.get(key)) is None:
                memory = self._constants[key] = self.upload(words)
        return memory

    def write(self, memory: Any, start: int, words: np.ndarray) -> None:
        """Copy `words` to the device. The write takes effect after all the work that has been submitted."""
        if words.size:
            self._device.queue.write_buffer(memory, start * WORD, words)

    def read(self, spans: Sequence[Span]) -> list[np.ndarray]:
        """Copy spans to the host. This waits for all submitted work, once for each staging buffer that they fill."""
        ends = list(itertools.accumulate(span.words for span in spans))
        if ends[-1] * WORD > self.max_bytes:
            return self.read(spans[: len(spans) // 2]) + self.read(spans[len(spans) // 2 :])
        staging, encoder = self.allocate(ends[-1], "MAP_READ|COPY_DST"), self._device.create_command_encoder()
        for (memory, start, words), end in zip(spans, ends):
            if words:
                encoder.copy_buffer_to_buffer(memory, start * WORD, staging, (end - words) * WORD, words * WORD)
        self._device.queue.submit([encoder.finish()])
        staging.map_sync("READ")
        everything = np.frombuffer(staging.read_mapped(copy=False), np.uint32)
        parts = [everything[end - span.words : end].copy() for span, end in zip(spans, ends)]
        staging.unmap()
        staging.destroy()
        return parts

    def bind(self, pipeline: Any, memories: Sequence[Any]) -> Any:
        entries = [{"binding": n, "resource": {"buffer": memory}} for n, memory in enumerate(memories)]
        return self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def submit(self, dispatches: Sequence[tuple[Any, Any, int]]) -> None:
        """Queue each pipeline with its bindings and its number of workgroups, which fill the rows of a grid."""
        encoder = self._device.create_command_encoder()
        commands = encoder.begin_compute_pass()
        for pipeline, bindings, groups in dispatches:
            rows = -(-groups // self.max_groups)
            commands.set_pipeline(pipeline)
            commands.set_bind_group(0, bindings)
            commands.dispatch_workgroups(-(-groups // rows), rows)
        commands.end()
        self._device.queue.submit([encoder.finish()])
        if next(self._submissions) % _MAX_QUEUED == 0:
            self.read([Span(self.allocate(1), 0, 1)])


_open = functools.cache(Device)


@functools.cache  # so that later calls do not wait for the lock
def _opened() -> Device:
    with first_use:
        return _open()


def the_device() -> Device:
    device = _opened()
    if device.process != os.getpid():
        raise BackendError("the GPU was opened before this process was forked. Start processes with 'spawn' instead")
    return device
