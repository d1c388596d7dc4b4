"""Measure each system in a process of its own, and keep only the results that agree."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

from benchmarks.systems import SYSTEMS, tree_map

#: Writing 5 here makes Linux restart its record of the process's peak memory.
PEAK_RESET = Path("/proc/self/clear_refs")


def _flat(tree):
    if isinstance(tree, (list, tuple)):
        return np.concatenate([_flat(t) for t in tree])
    return np.asarray(tree).ravel()


def _seconds_per_call(call, calls):
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def _prepare(system, workload):
    """The compiled function, its NumPy arguments, and a call of it on the system's own arrays."""
    f, args = workload(system)
    f, native = system.compile(f), tree_map(system.to_native, args)
    return f, args, lambda: system.wait(f(*native))


def timings(system, workload):
    f, args, call = _prepare(system, workload)
    first = _seconds_per_call(call, 1)
    once = min(_seconds_per_call(call, 1) for _ in range(2))
    steady = min(_seconds_per_call(call, max(1, int(0.05 / once))) for _ in range(7 if once < 0.2 else 1))
    # Checked on arguments that it has not seen, so a remembered result fails.
    moved = tree_map(lambda a: system.to_native(a * 1.01 if a.dtype.kind == "f" else a), args)
    return {"first": first, "steady": steady, "value": _flat(f(*moved))}


def _peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def peak_memory(system, workload):
    """How far resident memory rises above what the arguments take, over compiling and three calls."""
    _, _, call = _prepare(system, workload)
    PEAK_RESET.write_text("5")
    before = _peak_bytes()
    _seconds_per_call(call, 3)
    return {"memory": _peak_bytes() - before}


def _worker(measurement, name, workloads):
    system, results = SYSTEMS[name][1](), {}
    # What a system loads or starts only once is charged to no workload.
    _prepare(system, lambda s: (s.grad(lambda x: s.np.sum(x * x)), (np.ones(2),)))[2]()
    for workload in workloads:
        try:
            results[workload.__name__] = measurement(system, workload)
        except Exception as error:
            print(f"! {name} {workload.__name__}: {type(error).__name__}: {str(error)[:150]}")
    return results


def _in_new_process(measurement, name, workloads):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_worker, measurement, name, workloads).result()
        except BrokenProcessPool:
            print(f"! {name}: its process crashed")
            return {}


def drop_disagreements(table):
    """Compare each value with the first peer's, and remove the figures of a system that differs."""
    for workload in {w for results in table.values() for w in results}:
        values = {name: results[workload].pop("value") for name, results in table.items() if workload in results}
        reference = min(values, key=lambda name: name.startswith("fad"))
        want = values[reference]
        tolerance = (1e-4 if want.dtype == np.float32 else 1e-9) * np.abs(want).max()
        for name, got in values.items():
            if (got.shape, got.dtype) != (want.shape, want.dtype) or not np.abs(got - want).max() <= tolerance:
                print(f"! {name} {workload}: DISAGREES with {reference}")
                del table[name][workload]


def collect(runs, rounds, with_memory):
    """`table[system][workload][figure]`, in seconds and bytes, where `runs` lists each system's workloads.

    A time is the best of all rounds.
    """
    table = {name: {} for name in runs}
    for name in list(runs) * rounds:
        print(f"timing {name}", flush=True)
        for workload, new in _in_new_process(timings, name, runs[name]).items():
            best = table[name].setdefault(workload, new)
            best.update({figure: min(best[figure], new[figure]) for figure in ("first", "steady")})
    drop_disagreements(table)
    for name in runs if with_memory else []:
        print(f"measuring the memory of {name}", flush=True)
        # One process each, or a workload would reuse what the allocator kept from the one before.
        for workload in (w for w in runs[name] if w.__name__ in table[name]):
            for measured, figures in _in_new_process(peak_memory, name, [workload]).items():
                table[name][measured].update(figures)
    return table
