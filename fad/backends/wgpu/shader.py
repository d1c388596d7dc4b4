"""Builds one compute shader. Its constants and offsets are handed to it, so that equal kernels share a pipeline."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fad.backends.loops.affine import Index, constant_of, counter_name, terms_of
from fad.backends.loops.plan import Buffer
from fad.backends.wgpu.arrays import to_words, width
from fad.backends.wgpu.operations import decode, encode, with_library
from fad.backends.wgpu.storage import Layout, Storage

_BUILTINS = (
    "@builtin(workgroup_id) cell: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>, "
    "@builtin(local_invocation_index) invocation: u32"
)


class Dispatch(NamedTuple):
    """`source`, run by `groups` workgroups. Its bindings are `numbers` and then `storages`."""

    source: str
    numbers: np.ndarray
    storages: list[Storage]
    groups: int


class Shader:
    """A shader's body, which can use the variables `group` and `thread`. `atomic` storages get atomic accesses."""

    def __init__(self, layout: Layout, atomic: Collection[Storage] = ()) -> None:
        self.layout, self._atomic = layout, atomic
        self.declarations: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = [0, 0]  # math.wgsl needs zeros that the driver cannot see
        self._bindings: dict[Storage, int] = {}
        self._written: set[Storage] = set()
        self._origins: dict[Hashable, tuple[str, int]] = {}

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(f"{heading} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def constant(self, value: np.generic) -> str:
        first = len(self._numbers)
        self._numbers += to_words(value).tolist()
        return decode([f"numbers[{n // 4}].{'xyzw'[n % 4]}" for n in range(first, len(self._numbers))], value.dtype)

    def integer(self, value: int) -> str:
        return self.constant(np.int32(value))

    def counters(self, flat: str, axes: Sequence[int], extents: Sequence[int]) -> None:
        """Declare the counters of `axes` from their offset `flat` in C order."""
        stride = 1
        for number in reversed(range(len(axes))):
            rest = f" % {extents[number]}u" if number else ""
            self.line(f"let {counter_name(axes[number])} = i32(u32({flat}) / {stride}u{rest});")
            stride *= extents[number]

    def terms(self, index: Index) -> str:
        return "".join(f" + {counter_name(axis)} * {factor}" for axis, factor in terms_of(index))

    def word(self, storage: Storage, at: str, written: bool = False) -> str:
        if written:
            self._written.add(storage)
        return f"memory{self._bindings.setdefault(storage, len(self._bindings))}[{at}]"

    def words(self, buffer: Buffer, offset: Index, position: str | None, written: bool = False) -> list[str]:
        """The words of `buffer[offset + position]`. Accesses with equal strides share one base offset."""
        storage, start = self.layout.places[buffer]
        size, key = width(buffer.dtype), (buffer, terms_of(offset))
        if key not in self._origins:
            self._origins[key] = self.integer(start + size * constant_of(offset)), constant_of(offset)
        origin, first = self._origins[key]
        element = f"{constant_of(offset) - first}{self.terms(offset)}{f' + i32({position})' if position else ''}"
        return [self.word(storage, f"{origin} + {size} * ({element}) + {n}", written) for n in range(size)]

    def load(self, buffer: Buffer, offset: Index, position: str | None = None) -> str:
        form = "atomicLoad(&{})" if self.layout.places[buffer].storage in self._atomic else "{}"
        return decode([form.format(word) for word in self.words(buffer, offset, position)], buffer.dtype)

    def store(self, value: str, buffer: Buffer, offset: Index, position: str | None = None) -> None:
        form = "atomicStore(&{}, {});" if self.layout.places[buffer].storage in self._atomic else "{} = {};"
        for word, bits in zip(self.words(buffer, offset, position, written=True), encode(value, buffer.dtype)):
            self.line(form.format(word, bits))

    def finish(self, groups: int, threads: int) -> Dispatch:
        numbers = np.array(self._numbers + [0] * (-len(self._numbers) % 4), np.uint32)
        lines = [f"@group(0) @binding(0) var<uniform> numbers: array<vec4<u32>, {numbers.size // 4}>;"]
        for storage, n in self._bindings.items():
            access = "read_write" if storage in self._written else "read"
            element = "atomic<u32>" if storage in self._atomic else "u32"
            lines.append(f"@group(0) @binding({n + 1}) var<storage, {access}> memory{n}: array<{element}>;")
        lines += [*self.declarations, f"@compute @workgroup_size({threads})", f"fn main({_BUILTINS}) {{"]
        lines += ["    let group = i32(cell.y * grid.x + cell.x);", "    let thread = i32(invocation);"]
        return Dispatch(with_library("\n".join([*lines, *self._lines, "}"])), numbers, list(self._bindings), groups)
