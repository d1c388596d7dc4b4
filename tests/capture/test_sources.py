"""Hooks wherever Python code is run from, and right answers or clear errors where its source is absent or untrue."""

import doctest
import importlib.util
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fad

HEADER = "import math\nimport numpy as np\nimport fad\n"
# The method of a local array, and the write to a computed one, need the source.
PROGRAM = """\
def f(x):
    a = np.arange(2.0) * 2
    a[0] = math.exp(x)
    return np.arange(2.0).dot(a[::-1])
"""
WITHOUT_SOURCE = """\
class Pair:
    def __init__(self, x):
        self.items = np.array([math.exp(x), float(x)])

def f(x, how=np.sum):
    a = np.zeros(2)
    a[:] = Pair(x).items
    return how(a) * SCALE if how is np.sum else 0.0

SCALE = 1
"""
SHOW = "print(fad.grad(f)(0.0))\n"


def python(*args, text=None):
    environment = os.environ | {"PYTHONPATH": str(Path(fad.__file__).parents[1])}
    done = subprocess.run([sys.executable, *args], input=text, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_script(tmp_path):
    (tmp_path / "wave.py").write_text("from __future__ import annotations\n" + HEADER + PROGRAM + SHOW)
    assert python(str(tmp_path / "wave.py")) == "1.0"


def test_the_command_line_and_standard_input():
    assert python("-c", HEADER + PROGRAM + SHOW, "argument") == "1.0"
    assert python("-", text=HEADER + WITHOUT_SOURCE + SHOW) == "2.0"


def test_a_doctest():
    text = ">>> " + PROGRAM.replace("\n    ", "\n...     ") + ">>> " + SHOW + "1.0\n"
    test = doctest.DocTestParser().get_doctest(text, dict(globals()), "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


def test_ipython(tmp_path):
    pytest.importorskip("IPython")
    cells = [HEADER + "%precision 3\n" + PROGRAM, "g = lambda x: f(x)\nprint(fad.grad(g)(0.0))"]
    cells += [
        "class Decay:\n    def __call__(self, k):\n        return math.exp(-k * time)\ntime = 2",
        "slope = fad.jit(fad.grad(lambda k: Decay()(k)), backend='numpy')\nprint(slope(0.0))",
        "time = 3\nprint(slope(0.0))",
        "class Decay:\n    def __call__(self, k):\n        return np.array([k, time]).prod()\nprint(slope(0.0))",
    ]
    driver = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell(ipython_dir={str(tmp_path)!r})
for cell in {cells!r}:
    shell.run_cell(cell).raise_error()
"""
    assert python("-c", driver).split() == ["1.0", "-2.0", "-3.0", "3.0"]


def test_asserts_that_pytest_rewrote():
    def f(x):
        assert math.exp(x) > 0, "it is positive"
        return np.arange(2.0).dot([1, x])

    assert fad.grad(f)(0.0) == 1


def test_lambdas_on_one_line_are_told_apart():
    fs = [lambda x: math.exp(x), lambda x: math.exp(2 * x), lambda x: math.exp(x) * 3]
    assert [fad.grad(f)(0.0) for f in fs] == [1, 2, 3]


def test_without_source_the_globals_that_are_called_are_reached():
    namespace = {}
    exec(HEADER + WITHOUT_SOURCE + PROGRAM.replace("f(x)", "g(x)"), namespace)
    compiled = fad.jit(fad.grad(namespace["f"]), backend="numpy")
    assert compiled(0.0) == 2
    namespace["SCALE"] = 3
    assert compiled(0.0) == 6
    with pytest.raises(fad.errors.EscapeError, match=r"(?s)fad\.numpy.*line 16"):
        fad.grad(namespace["g"])(0.0)


def test_without_source_a_global_may_be_both_called_and_passed():
    namespace = {}
    helper = "def g(x): return math.exp(x)\ng.rate = 3\n"
    exec(
        HEADER + helper + "def f(x): return g(x) * g.rate * (g in [g]) + sum(map(g, [x])) * len([math, np])", namespace
    )
    assert fad.grad(namespace["f"])(0.0) == 5
    with pytest.raises(NameError, match="'absent'"):
        fad.grad(eval("lambda x: absent.g(x)", namespace))(0.0)


def test_without_source_a_global_is_still_written():
    namespace = {"n": 0, "np": np}
    exec("def f(x):\n global n\n n += 1\n return np.sin(x)", namespace)
    assert fad.grad(namespace["f"])(0.0) == 1 and namespace["n"] == 1


@pytest.mark.parametrize("edit", [("2 *", "3 *"), ("2 *", "2.0 *"), ("def f", "\n\ndef f"), ("return", "return (")])
def test_a_file_that_was_edited_after_import_is_not_believed(tmp_path, edit):
    text = HEADER + "def f(x):\n    return 2 * math.exp(x)\n"
    module = imported(tmp_path / "model.py", text)
    (tmp_path / "model.py").write_text(text.replace(*edit))
    assert fad.grad(module.f)(0.0) == 2


def test_a_file_that_was_edited_and_imported_again(tmp_path):
    assert fad.grad(imported(tmp_path / "model.py", HEADER + PROGRAM).f)(0.0) == 1
    assert fad.grad(imported(tmp_path / "model.py", HEADER + PROGRAM.replace("(x)\n", "(5 * x)\n")).f)(0.0) == 5


def test_an_installed_package_is_hooked_when_it_is_passed_a_tracer(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    text = HEADER + PROGRAM + "def kind(a):\n    return [type(a), type(np.zeros(2))]\n"
    monkeypatch.setitem(sys.modules, "theirs", theirs := imported(tmp_path / "site-packages" / "theirs.py", text))

    def f(x):
        assert theirs.kind(np.zeros(2)) == [np.ndarray] * 2
        return theirs.f(x)

    assert fad.grad(f)(0.0) == 1
