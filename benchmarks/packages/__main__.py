"""Differentiate through published packages. Install them with: pip install -r benchmarks/packages/requirements.txt

    python -m benchmarks.packages                   every case, in five modes
    python -m benchmarks.packages batch3 pvlib      some batches, packages or cases
    python -m benchmarks.packages --cost            how much slower the cases run under grad if they meet no tracer

The exit status is 1 if a result is silently wrong, or an error is not one of fad's own.
"""

import argparse
import collections
import importlib
import multiprocessing
import pkgutil
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.packages import cases, checks, cost

for _batch in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}."):
    importlib.import_module(_batch.name)


def run_case(name, modes):
    _, _, f, x = cases.CASES[name]
    with warnings.catch_warnings(action="ignore"):
        if not modes:
            return cost.seconds(f, x)
        reference = checks.Reference(f, x)
    return [checks.outcome(mode, reference) for mode in modes]


def results(names, modes):
    """Each package has a process of its own, so that it finds no state of another's."""
    by_package = collections.defaultdict(list)
    for name in names:
        by_package[cases.CASES[name][1]].append(name)
    for members in by_package.values():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            yield from zip(members, pool.map(run_case, members, [modes] * len(members)))


def report_cost(names):
    def show(name, plain, traced):
        print(f"{name:32}{1e3 * plain:9.3f} ms {1e3 * traced:9.3f} ms {traced / plain:6.1f}x", flush=True)
        return traced / plain, traced - plain

    ratios, extras = zip(*[show(name, *times) for name, times in results(names, [])])
    print(f"median of {len(names)} cases: {np.median(ratios):.1f}x, or {1e3 * np.median(extras):.2f} ms more")
    for name, f in cost.LONG.items():
        show(name, *cost.seconds(f, None))


def report_outcomes(names, modes):
    batches = collections.defaultdict(list)
    for name, row in results(names, modes):
        print(f"{name:32}", *[f"{mode}={outcome:8}" for mode, outcome in zip(modes, row)], flush=True)
        batches[cases.CASES[name][0]].append(row)
    for batch, rows in batches.items():
        print(
            f"{batch}: ok of {len(rows)}:", *[f"{mode} {column.count('ok')}" for mode, column in zip(modes, zip(*rows))]
        )
    return any({"WRONG", "crash"} & set(row) for rows in batches.values() for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wanted", nargs="*", help="names of batches, packages or cases")
    parser.add_argument("-m", "--modes", nargs="+", choices=checks.MODES, default=list(checks.MODES))
    parser.add_argument("--cost", action="store_true", help="time the cases at a constant point instead")
    args = parser.parse_args()
    names = [name for name, entry in cases.CASES.items() if not args.wanted or {name, *entry[:2]} & {*args.wanted}]
    if not names:
        parser.error("no batch, package or case has such a name")
    return report_cost(names) if args.cost else report_outcomes(names, args.modes)


if __name__ == "__main__":
    sys.exit(main())
