"""The harness that compares fad with its peers. No time is asserted."""

import json

import numpy as np
import pytest

from benchmarks import measure, report
from benchmarks.__main__ import main


def test_a_wrong_value_loses_its_figures(capsys):
    values = {"fad": [1.0, 2.1], "fad.jit": [1.0, np.nan], "fad.jit-numpy": [1.0, 2.0], "autograd": [1.0, 2.0]}
    table = {name: {"w": {"steady": 1.0, "value": np.array(value)}} for name, value in values.items()}
    measure.drop_disagreements(table)
    assert [name for name in table if table[name]] == ["fad.jit-numpy", "autograd"]
    assert "! fad w: DISAGREES with autograd" in capsys.readouterr().out


def test_speedups_cover_the_workloads_that_both_ran():
    table = {"fad": {"a": {"steady": 1.0}, "b": {"steady": 1.0}}, "autograd": {"a": {"steady": 4.0}}}
    assert report.speedups(table, "fad", "autograd", "steady") == {"a": 4.0}


def test_each_group_has_its_mean_and_its_worst():
    times = {"fad.jit": {"a": 1.0, "b": 1.0, "c": 1.0}, "jax.jit": {"a": 8.0, "b": 0.5, "c": 3.0}}
    table = {name: {w: {"steady": t, "first": 1.0} for w, t in own.items()} for name, own in times.items()}
    assert report._group_rows(table, {"one": "ab", "none": "d"})[1:-1] == [
        ["one", "2", "2.00x", "0.50x (b)", "1.00x", "1.00x (a)"]
    ]


def test_a_run_saves_tables_and_figures(tmp_path):
    tables, figures = tmp_path / "tables.md", tmp_path / "figures.json"
    assert main(["-s", "fad.jit-numpy", "-w", "rosenbrock_10", "--markdown", str(tables), "--json", str(figures)]) == 0
    assert "| rosenbrock_10 " in tables.read_text(encoding="utf-8")
    assert set(json.loads(figures.read_text())["fad.jit-numpy"]["rosenbrock_10"]) == {"first", "steady"}


def test_an_unknown_workload_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["-w", "nothing"])
    assert "rosenbrock_10" in capsys.readouterr().err
