"""Time fad beside its peers, each system and group in a process of its own, and check that all agree.

    python -m benchmarks                                 every system that is installed, on all that it can run
    python -m benchmarks -s fad.jit jax.jit -w gmm mlp   a part
    python -m benchmarks -w applied --memory             one group, with peak memory

A time is the best of several batches over all rounds. The first call includes tracing and compiling.
The exit status is 1 if a system fails on a workload or disagrees with the others.
"""

import argparse
import importlib.util
import json
import sys
from pathlib import Path

from benchmarks import applied, broad, matrices, measure, passes, report, scientific, standard
from benchmarks.systems import COMPLETE, SYSTEMS

GROUPS = {
    "standard": standard.WORKLOADS,
    "applied": applied.WORKLOADS,
    "broad": broad.WORKLOADS,
    "scientific": scientific.WORKLOADS,
    "matrices": matrices.WORKLOADS,
    "passes": passes.WORKLOADS,
}
PORTABLE = standard.WORKLOADS + applied.WORKLOADS  # every system can run these
CHOICES = {**GROUPS, **{w.__name__: [w] for group in GROUPS.values() for w in group}}


def parse(argv):
    installed = [name for name, (package, _) in SYSTEMS.items() if importlib.util.find_spec(package)]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("-s", "--systems", nargs="+", choices=installed, default=installed, metavar="SYSTEM", help="%(choices)s")
    add("-w", "--workloads", nargs="+", choices=CHOICES, default=list(GROUPS), metavar="NAME", help="%(choices)s")
    add("-r", "--rounds", type=int, default=1, help="how many times to run each system")
    add("--memory", action="store_true", help="also measure peak memory (Linux only)")
    add("--markdown", type=Path, metavar="FILE", help="save the tables")
    add("--chart", type=Path, metavar="FILE", help="save a chart, as .svg or .png")
    add("--json", type=Path, metavar="FILE", help="save the figures, in seconds and bytes")
    args = parser.parse_args(argv)
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.memory and not measure.PEAK_RESET.exists():
        parser.error("--memory needs Linux's /proc")
    return args


def main(argv=None):
    args = parse(argv)
    workloads = list(dict.fromkeys(w for name in args.workloads for w in CHOICES[name]))
    names = [w.__name__ for w in workloads]
    runs = {name: [w for w in workloads if name in COMPLETE or w in PORTABLE] for name in args.systems}
    table = {name: {} for name, own in runs.items() if own}
    for group in GROUPS.values():
        parts = {name: part for name, own in runs.items() if (part := [w for w in own if w in group])}
        for name, results in measure.collect(parts, args.rounds, args.memory).items():
            table[name] |= results
    tables = report.markdown(table, names, {name: [w.__name__ for w in group] for name, group in GROUPS.items()})
    print(f"\n{tables}", end="")
    if args.markdown:
        args.markdown.write_text(tables, encoding="utf-8")
    if args.json:
        args.json.write_text(json.dumps(table, indent=1))
    if args.chart:
        report.save_chart(table, names, args.chart)
    return int(any(len(results) < len(runs[name]) for name, results in table.items()))


if __name__ == "__main__":
    sys.exit(main())
