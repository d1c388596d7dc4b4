"""The pool of native threads that share a kernel's chunks.

The caller publishes a job and starts on it at once. Each thread claims chunks from a starting point of its own, so it
works on the same memory from kernel to kernel and keeps its cache warm. The caller never waits for a thread that has
claimed no chunk. A caller that finds the pool busy runs its chunks alone. Idle threads spin briefly, then sleep on a
lock.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fad.backends.llvm.builder import Function, Value, i64
from fad.backends.llvm.machine import Processor
from fad.backends.llvm.symbols import external
from fad.backends.loops.chunks import MAX_CHUNKS
from fad.core.errors import BackendError
from fad.process.locks import first_use

# The pool is an array of words. Those that different threads write are a cache line apart.
_LINE = 16
_TAKEN, _DONE, _STATUS = 0, _LINE, _LINE + 1
_GENERATION, _FUNCTION, _BASES, _OPERANDS, _CHUNKS, _THREADS, _PATIENCE = range(2 * _LINE, 2 * _LINE + 7)
_CLAIMS = 3 * _LINE
_WORKERS = _CLAIMS + MAX_CHUNKS  # for each thread: whether it sleeps, its lock, its number and the pool
_ASLEEP, _LOCK, _NUMBER, _POOL = range(4)
_SPINS_PER_YIELD = 64

#: How a job is run: by the caller alone, or with threads that then spin for this many yields before they sleep.
ALONE, THEN_SLEEP, THEN_SPIN = -1, 0, 200


def thread_limit() -> int:
    """How many threads may share a kernel: the cores available to the process, or `FAD_NUM_THREADS` if lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    setting = os.environ.get("FAD_NUM_THREADS", "").strip() or str(cores)
    if not setting.isdecimal() or int(setting) < 1:
        raise BackendError(f"FAD_NUM_THREADS is {setting!r}; set it to a whole number of at least 1, or unset it")
    return min(int(setting), cores, MAX_CHUNKS)


def _python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's portable thread layer, none of which needs the GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _call_c(f: Function, function: Any, result: str, *args: Value) -> None:
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    f.call(external(f, function.__name__, address).name, result, 0, *args)


@contextmanager
def _spinning(f: Function, processor: Processor) -> Iterator[Value]:
    """Emit a spin loop that now and then yields the core to another thread. Gives the number of yields so far."""
    spins = f.variable(i64(0))
    with f.forever():
        count = f.binary("add", f.load(spins), 1)
        f.store(spins, count)
        yield f.binary("udiv", count, _SPINS_PER_YIELD)
        if processor.triple.startswith("x86"):
            f.call("@llvm.x86.sse2.pause", "void", 0)
        with f.when(f.compare("eq", f.binary("urem", count, _SPINS_PER_YIELD), 0)):
            if sys.platform == "win32":
                _call_c(f, ctypes.windll.kernel32.SwitchToThread, "i32")
            else:
                _call_c(f, ctypes.CDLL(None).sched_yield, "i32")


def _help() -> Function:
    """`help(pool, thread)` runs chunks until all are claimed. The job cannot change while one of them is held."""
    f = Function("i64", "ptr", "i64")
    pool, thread = f.parameters
    chunks, done = f.load_atomic(f.at(pool, _CHUNKS)), f.variable(i64(0))
    first = f.binary("udiv", f.binary("mul", thread, chunks), f.load_atomic(f.at(pool, _THREADS)))
    with f.loop(i64(0), chunks) as step:
        # A thread takes its own chunks forwards, then the others' backwards, so that it competes with their owners as
        # late as possible.
        share = f.binary("udiv", chunks, f.load_atomic(f.at(pool, _THREADS)))
        beyond = f.binary("sub", f.binary("add", chunks, share), f.binary("add", step, 1))
        chunk = f.binary("urem", f.binary("add", first, f.select(f.compare("slt", step, share), step, beyond)), chunks)
        claim = f.at(pool, f.binary("add", chunk, _CLAIMS))
        with f.when(f.compare("ne", f.load_atomic(claim), 0)), f.when(f.compare("ne", f.atomic("xchg", claim, 0), 0)):
            function, bases, operands = (f.load(f.at(pool, word), "ptr") for word in (_FUNCTION, _BASES, _OPERANDS))
            status = f.call(function.name, "i64", 0, bases, operands, chunk)
            with f.when(f.compare("ne", status, 0)):
                f.store_atomic(f.at(pool, _STATUS), status)
            f.store(done, f.binary("add", f.load(done), 1))
    f.do(f"atomicrmw add {f.at(pool, _DONE)}, {f.load(done)} seq_cst")
    f.finish(i64(0))
    return f


def _share(processor: Processor) -> Function:
    """`share(pool, function, bases, operands, chunks, patience)` runs every chunk, and returns when all are done.

    Its result is that of a chunk that failed, or else 0.
    """
    f = Function("i64", "ptr", "ptr", "ptr", "ptr", "i64", "i64")
    pool, function, bases, operands, chunks, patience = f.parameters
    threads = f.select(f.compare("ne", patience, ALONE), f.load_atomic(f.at(pool, _THREADS)), 1)
    with f.when(f.compare("sgt", threads, 1)), f.when(f.compare("eq", f.atomic("xchg", f.at(pool, _TAKEN), 1), 0)):
        for word, value in ((_FUNCTION, function), (_BASES, bases), (_OPERANDS, operands)):
            f.store(f.at(pool, word), value)
        f.store_atomic(f.at(pool, _CHUNKS), chunks)
        f.store_atomic(f.at(pool, _PATIENCE), patience)
        f.store_atomic(f.at(pool, _DONE), i64(0))
        f.store_atomic(f.at(pool, _STATUS), i64(0))
        with f.loop(i64(0), chunks) as chunk:
            f.store_atomic(f.at(pool, f.binary("add", chunk, _CLAIMS)), i64(1))
        f.atomic("add", f.at(pool, _GENERATION), 1)
        with f.loop(i64(1), f.intrinsic("smin", threads, chunks)) as thread:
            asleep = f.at(pool, f.binary("add", f.binary("mul", thread, _LINE), _WORKERS + _ASLEEP))
            with f.when(f.compare("ne", f.atomic("xchg", asleep, 0), 0)):
                _call_c(f, ctypes.pythonapi.PyThread_release_lock, "void", f.load(f.at(asleep, _LOCK), "ptr"))
        f.call("@help", "i64", 0, pool, i64(0))
        with _spinning(f, processor), f.when(f.compare("eq", f.load_atomic(f.at(pool, _DONE)), chunks)):
            status = f.load_atomic(f.at(pool, _STATUS))
            f.store_atomic(f.at(pool, _TAKEN), i64(0))
            f.leave(status)
    with f.loop(i64(0), chunks) as chunk:
        status = f.call(function.name, "i64", 0, bases, operands, chunk)
        with f.when(f.compare("ne", status, 0)):
            f.leave(status)
    f.finish(i64(0))
    return f


def _await_job(processor: Processor) -> Function:
    """`await_job(worker, seen)` returns the pool's generation (its count of jobs) when that changes or on waking."""
    f = Function("i64", "ptr", "i64")
    worker, seen = f.parameters
    pool, asleep = f.load(f.at(worker, _POOL), "ptr"), f.at(worker, _ASLEEP)
    generation = f.at(pool, _GENERATION)
    with _spinning(f, processor) as yields:
        latest = f.load_atomic(generation)
        with f.when(f.compare("ne", latest, seen)):
            f.leave(latest)
        with f.when(f.compare("sge", yields, f.load_atomic(f.at(pool, _PATIENCE)))):
            # A job that is published just now is missed, and simply runs without this thread.
            f.atomic("xchg", asleep, 1)
            lock = f.load(f.at(worker, _LOCK), "ptr")
            _call_c(f, ctypes.pythonapi.PyThread_acquire_lock, "i32", lock, Value("i32", 0, "1"))
            f.leave(f.load_atomic(generation))
    f.finish(seen)
    return f


def _work() -> Function:
    f = Function("i64", "ptr")
    (worker,) = f.parameters
    seen = f.variable(i64(0))
    with f.forever():
        f.store(seen, f.call("@await_job", "i64", 0, worker, f.load(seen)))
        f.call("@help", "i64", 0, f.load(f.at(worker, _POOL), "ptr"), f.load(f.at(worker, _NUMBER)))
    f.finish(i64(0))
    return f


def functions(processor: Processor) -> dict[str, Function]:
    return {"help": _help(), "share": _share(processor), "await_job": _await_job(processor), "work": _work()}


class Pool:
    """The threads start when a parallel kernel first runs, and again after a `fork`. They run the function `work`."""

    def __init__(self, work: int) -> None:
        self.words = np.zeros(_WORKERS + MAX_CHUNKS * _LINE, np.int64)
        self.address = self.words.ctypes.data
        self._work = work
        self._forget_threads()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self.words[:] = 0
        self.started = False

    def start(self) -> None:
        pointer = ctypes.c_void_p
        with first_use:
            if self.started:
                return
            threads, self.started = thread_limit(), True
            for number in range(1, threads):
                worker = _WORKERS + number * _LINE
                lock = _python("PyThread_allocate_lock", pointer)()
                _python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
                self.words[worker + _LOCK : worker + _POOL + 1] = lock, number, self.address
                # If the system refuses a thread, the others claim its chunks.
                _python("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)(
                    self._work, self.address + 8 * worker
                )
            self.words[_THREADS] = threads
