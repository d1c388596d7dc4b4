"""Present `table[system][workload][figure]` as Markdown, which also reads well in a terminal, or as a chart."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from statistics import geometric_mean

from benchmarks.systems import SYSTEMS

#: figure -> (its title, the factor to the title's unit)
FIGURES = {"steady": ("A call, µs", 1e6), "first": ("First call, ms", 1e3), "memory": ("Peak memory, MB", 1e-6)}

COMPARISONS = [
    ("fad.jit", "jax.jit", "steady"),
    ("fad.jit", "jax.jit", "first"),
    ("fad.jit", "autograd", "steady"),
    ("fad.jit-numpy", "autograd", "steady"),
    ("fad", "autograd", "steady"),
    ("fad", "torch", "steady"),
]


def speedups(table, ours, peer, figure):
    """How many times faster `ours` is than `peer`, on each workload that both ran."""
    theirs = table.get(peer, {})
    return {w: theirs[w][figure] / figures[figure] for w, figures in table.get(ours, {}).items() if w in theirs}


def _grid(rows):
    """A Markdown table whose first column is text and whose others are numbers."""
    widths = [max(4, *map(len, column)) for column in zip(*rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in [rows[0], rule, *rows[1:]])
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _figure_rows(table, workloads, figure):
    title, factor = FIGURES[figure]

    def cell(figures):
        return f"{figures[figure] * factor:,.1f}" if figure in figures else "-"

    return [[title, *table], *([w, *(cell(results.get(w, {})) for results in table.values())] for w in workloads)]


def _summary_rows(table, workloads):
    rows = [["Speed-up", "Geometric mean", "Worst", "Workloads"]]
    for ours, peer, figure in COMPARISONS:
        if ratios := speedups(table, ours, peer, figure):
            label = f"{ours} over {peer}" + (", first call" if figure == "first" else "")
            rows.append([label, *_mean_and_worst(ratios), f"{len(ratios)}/{len(workloads)}"])
    return rows


def _mean_and_worst(ratios):
    worst = min(ratios, key=ratios.get)
    return f"{geometric_mean(ratios.values()):.2f}x", f"{ratios[worst]:.2f}x ({worst})"


def _group_rows(table, groups):
    rows = [["fad.jit over jax.jit", "Workloads", "A call", "Worst", "First call", "Worst"]]
    steady, first = (speedups(table, "fad.jit", "jax.jit", figure) for figure in ("steady", "first"))
    for name, group in {**groups, "all": list(steady)}.items():
        if ran := [w for w in group if w in steady]:
            cells = [cell for ratios in (steady, first) for cell in _mean_and_worst({w: ratios[w] for w in ran})]
            rows.append([name, str(len(ran)), *cells])
    return rows


def _environment(table):
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = sorted({"numpy", *(SYSTEMS[name][0] for name in table)} - {"fad"})
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    return (
        f"{model[1] if model else platform.machine()}, {cores} cores; Python {platform.python_version()}, {versions}."
    )


def markdown(table, workloads, groups):
    measured = {figure for results in table.values() for figures in results.values() for figure in figures}
    tables = [_figure_rows(table, workloads, f) for f in FIGURES if f in measured]
    tables += [_group_rows(table, groups), _summary_rows(table, workloads)]
    return "\n\n".join([*(_grid(rows) for rows in tables if len(rows) > 1), _environment(table)]) + "\n"


def save_chart(table, workloads, path):
    """A dot for each system's time a call, on a logarithmic axis."""
    from matplotlib.figure import Figure

    title, factor = FIGURES["steady"]
    figure = Figure(figsize=(8, 1.5 + 0.3 * len(workloads)), layout="constrained")
    axes = figure.subplots()
    for (name, results), marker in zip(table.items(), "osD^v<>"):
        times = [figures["steady"] * factor for figures in results.values()]
        axes.plot(times, [workloads.index(w) for w in results], marker, label=name)
    axes.set(xscale="log", xlabel=f"{title} (less is better)", ylim=(len(workloads) - 0.5, -0.5))
    axes.set_yticks(range(len(workloads)), workloads)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path)
