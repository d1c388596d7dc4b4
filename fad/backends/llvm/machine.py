"""Compiles functions for a processor with LLVM, and loads them.

Every call of llvmlite is made under `first_use`. LLVM's target machines are not thread-safe, and llvmlite has a lock of
its own, which a forked child must not find held.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from fad.backends.llvm.builder import Function
from fad.backends.llvm.cache import cached
from fad.backends.llvm.operations import MATH_PREFIX, math_module
from fad.backends.llvm.symbols import resolve_symbols
from fad.process.locks import first_use

_LEAST_CACHE_BYTES = {1: 1 << 15, 2: 1 << 19}


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def register_bytes(self) -> int:
        """The size of the widest vector registers."""
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.register_bytes < 64 else 32


@cache
def cache_bytes(level: int) -> int:
    """The size of one core's data cache, where Linux tells it. Elsewhere, a size that few processors are below."""
    with contextlib.suppress(OSError, ValueError):
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            found, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return max(1024 * int(size.removesuffix("K")), _LEAST_CACHE_BYTES[level] // 2)
    return _LEAST_CACHE_BYTES[level]


@cache
def host() -> Processor:
    with first_use:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask on every system
            features = ""
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _new_machine(processor: Processor, level: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=level, jit=True)


_machine = cache(_new_machine)


def compile_objects(fast: Mapping[str, Function], quick: Mapping[str, Function], processor: Processor) -> list[bytes]:
    """Machine code for functions that should run `fast`, and for others that should be `quick` to compile."""
    objects = []
    called: set[str] = set()
    with first_use:
        for functions, level in ((fast, 2), (quick, 0)):
            parts = {name: text for f in functions.values() for name, text in f.declarations.items()}
            called.update(parts)
            parts.update((name, f.text(name)) for name, f in functions.items())
            if parts:
                objects.append(_compile("\n".join(parts.values()), processor, level))
        return objects + [_math_object(name, processor) for name in sorted(called) if name.startswith(MATH_PREFIX)]


@cache
def _math_object(symbol: str, processor: Processor) -> bytes:
    return _compile(math_module(symbol), processor, 2)


def _compile(text: str, processor: Processor, level: int) -> bytes:
    """Object code for the IR in `text`, from the cache on disk if there is one.

    The key is the whole IR, so code that holds an address is never loaded where that address differs. It would be
    compiled again by every process, though: see `symbols.external`.
    """

    def key() -> bytes:
        versions = llvmlite.__version__, llvm.llvm_version_info
        # Of fad's own source, only this file comes between the IR and the object code.
        return repr((versions, processor, level)).encode() + Path(__file__).read_bytes() + text.encode()

    return cached(key, lambda: _generate(text, processor, level))


def _generate(text: str, processor: Processor, level: int) -> bytes:
    """The emitters have already fused, hoisted and vectorised, so LLVM's own pipeline would find little to do."""
    machine = _machine(processor, level)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            if level:
                passes.add_simplify_cfg_pass()
            with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level)) as builder:
                passes.run(module, builder)
        return machine.emit_object(module)


# The engines of libraries that have died. A finaliser may run in any thread at any time, so it must not take a lock.
_unused_engines: list[llvm.ExecutionEngine] = []


class Library:
    """Machine code in memory, which is freed when the next library is loaded after this one has died."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        with first_use:
            while _unused_engines:
                _unused_engines.pop().close()
            with llvm.parse_assembly("") as empty:  # an engine starts with a module, which it would compile
                self._engine = llvm.create_mcjit_compiler(empty, _new_machine(host(), 0))
                self._engine.remove_module(empty)
            weakref.finalize(self, _unused_engines.append, self._engine).atexit = False
            resolve_symbols(objects)
            for data in objects:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
            if objects:  # LLVM crashes on none, as for a program that only calls routines
                self._engine.finalize_object()

    def address(self, name: str) -> int:
        with first_use:
            return self._engine.get_function_address(name)
