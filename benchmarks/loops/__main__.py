"""The compiled gradients of programs made of Python's own loops, each at two lengths and in a process of its own.

    python -m benchmarks.loops [NAME ...]

A later call is the mean over points that move by 1%, as an optimiser's do, so tracing again would count. It is given in
plain NumPy evaluations of the function. If JAX is installed, some programs are also timed with `fori_loop` or `scan`.
"""

import importlib.util
import statistics
import sys

from benchmarks.loops import kernels
from benchmarks.loops.timing import PROGRAMS, apart

SHORT, LONG = 1, 10


def main(names):
    print("| Program | First call, s | At ten times the length | Later call, in plain evaluations |\n|---|--:|--:|--:|")
    found = {}
    for name in names:
        short, (first, later, plain) = apart(name, SHORT), found.setdefault(name, apart(name, LONG))
        print(f"| `{name}` | {short[0]:.2f} | {first:.2f} | {later / plain:.3f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(x[1] / x[2] for x in found.values()):.3f} |")
    if importlib.util.find_spec("jax") and (both := [name for name in names if name in kernels.IN_JAX]):
        print("\n| As fast as `jax.jit` | First call | Later calls |\n|---|--:|--:|")
        for name in both:
            theirs = apart(name, LONG, True)
            print(f"| `{name}` | {theirs[0] / found[name][0]:.1f}x | {theirs[1] / found[name][1]:.1f}x |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROGRAMS))
