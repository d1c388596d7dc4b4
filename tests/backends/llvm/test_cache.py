"""The cache of object code on disk."""

import ctypes
import os
import pathlib
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest

import fad
from fad.backends.llvm import cache, machine, runtime
from fad.backends.llvm.builder import Function, i64
from fad.backends.llvm.machine import Library, compile_objects, host
from fad.backends.llvm.symbols import external
from fad.errors import BackendError, FadWarning

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these set owners and modes")

# It uses each kind of native code: kernels, vector functions, the thread pool, products and LAPACK.
PROGRAM = """
import sys, llvmlite.binding as llvm, numpy as np, fad
from fad import fori_loop
if sys.argv[1] == "warm":
    llvm.TargetMachine.emit_object = None

def f(a, x):
    b = a @ a.T + np.eye(len(a))
    carry = fori_loop(0, 5, lambda i, c: np.tanh(c + x[i]), 0.0)
    return np.linalg.slogdet(b)[1] + np.linalg.eigvalsh(b)[-1] + np.sum(np.exp(np.sin(x))) + carry

a, x = np.cos(np.arange(1600.0) ** 2).reshape(40, 40), np.linspace(0, 1, 200_000)
got, want = fad.jit(fad.value_and_grad(f))(a, x), fad.value_and_grad(f)(a, x)
assert np.allclose(got[0], want[0]) and np.allclose(got[1], want[1])
assert "fad.backends.llvm.library.factors" in sys.modules
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    runtime.runtime()
    monkeypatch.setenv("FAD_CACHE_DIR", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


@pytest.fixture
def compilations(monkeypatch):
    calls, generate = [], machine._generate
    monkeypatch.setattr(machine, "_generate", lambda *args: (calls.append(args), generate(*args))[1])
    return calls


def start(code, *args, **variables):
    root = os.path.dirname(os.path.dirname(fad.__file__))
    return subprocess.Popen([sys.executable, "-c", code, *args], env=os.environ | {"PYTHONPATH": root} | variables)


def check_scaling(factor=2.0):
    np.testing.assert_array_equal(
        fad.jit(lambda x: x * factor, backend="llvm")(np.arange(50.0)), np.arange(50) * factor
    )


def entry(key, code=b"code"):
    return cache.cached(lambda: key, lambda: code)


def test_processes_fill_it_together_and_a_later_one_compiles_nothing(folder):
    together = [start(PROGRAM, "cold", PYTHONHASHSEED=seed) for seed in "12"]
    assert [process.wait() for process in together] == [0, 0]
    assert start(PROGRAM, "warm", PYTHONHASHSEED="3").wait() == 0
    assert folder.stat().st_mode & 0o077 == 0
    assert {path.suffix for path in folder.iterdir()} == {".fad"}


def test_a_process_killed_as_it_writes_harms_no_other(folder, monkeypatch):
    killed = """
import os, signal
from fad.backends.llvm import cache
os.replace = lambda part, path: (os.truncate(part, 34), os.kill(os.getpid(), signal.SIGKILL))
cache.cached(lambda: b"key", lambda: b"first")
"""
    assert start(killed).wait() == -signal.SIGKILL
    (left,) = folder.iterdir()
    os.utime(left, (0, 0))
    monkeypatch.setattr(cache, "MAX_ENTRIES", 1)
    assert entry(b"key", b"second") == entry(b"key", b"third") == b"second"
    assert not left.exists()


def test_the_key_covers_the_code_the_processor_and_the_versions(folder, compilations, monkeypatch):
    def compile_once(number=0, processor=None, is_quick=False):
        f, before = Function("i64"), len(compilations)
        f.finish(i64(number))
        for _ in range(2):
            compile_objects(*(({}, {"f": f}) if is_quick else ({"f": f}, {})), processor or host())
        assert len(compilations) == before + 1

    compile_once()
    compile_once(number=1)
    compile_once(is_quick=True)
    compile_once(processor=host()._replace(features=""))
    compile_once(processor=host()._replace(name=""))
    monkeypatch.setattr(machine.llvmlite, "__version__", "0.0")
    compile_once()
    monkeypatch.setattr(machine.llvm, "llvm_version_info", (0, 0, 0))
    compile_once()
    monkeypatch.setattr(machine, "__file__", __file__)
    compile_once()


@pytest.mark.parametrize("is_named", [False, True])
def test_code_never_gets_the_address_of_other_code(folder, is_named):
    for address in (0x1000, 0x2000, 0x1000):
        f = Function("i64")
        f.finish(f.convert("ptrtoint", external(f, "example", address), "i64") if is_named else i64(address))
        library = Library(compile_objects({"f": f}, {}, host()))
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("f"))() == address


DAMAGE = {
    "empty": lambda path, other: path.write_bytes(b""),
    "cut short": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "a flipped bit": lambda path, other: path.write_bytes((b := path.read_bytes())[:99] + bytes([b[99] ^ 1]) + b[100:]),
    "copied as text": lambda path, other: path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"),
    "another entry": lambda path, other: other.replace(path),
    "writable by others": lambda path, other: path.chmod(0o666),
    "a pipe": lambda path, other: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, compilations, damage):
    check_scaling(3.0)
    (other,) = folder.iterdir()
    check_scaling()
    (path,) = set(folder.iterdir()) - {other}
    DAMAGE[damage](path, other)
    check_scaling()
    check_scaling()
    assert len(compilations) == 3


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 2), ("MAX_BYTES", 100)])
def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    entry(b"used")
    entry(b"unused")
    (folder / "notes.txt").write_text("mine" * 100)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    entry(b"used")
    entry(b"new")
    assert len(list(folder.glob("*.fad"))) == 2
    assert [entry(key, b"again") for key in (b"used", b"new", b"unused")] == [b"code", b"code", b"again"]
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777, 0o702])
def test_a_folder_that_others_can_write_to_is_refused(folder, mode):
    folder.mkdir(parents=True)
    folder.chmod(mode)
    with pytest.raises(BackendError, match=r"FAD_CACHE_DIR.*other users.*chmod"):
        check_scaling()
    assert not any(folder.iterdir())


def test_a_folder_of_another_user_is_refused(folder):
    def owned_by(user):
        return cache._is_private(folder, os.stat_result((0o40700, 0, 0, 0, user, 0, 0, 0, 0, 0)))

    assert [owned_by(user) for user in (os.geteuid(), 0, os.geteuid() + 1)] == [True, True, False]


def test_on_windows_the_folder_must_be_in_the_profile(folder, monkeypatch):
    monkeypatch.delattr(os, "geteuid")
    monkeypatch.setattr(pathlib.Path, "home", lambda: folder.parent)
    assert entry(b"key") == entry(b"key", b"again")
    monkeypatch.setattr(pathlib.Path, "home", lambda: folder.parent / "other")
    with pytest.raises(BackendError, match="home folder"):
        entry(b"key")


def test_a_file_in_place_of_the_folder_is_an_error(folder):
    folder.parent.write_text("")
    with pytest.raises(BackendError, match=r"FAD_CACHE_DIR.*cannot be a folder"):
        check_scaling()


def test_a_full_disk_gives_one_warning(folder, monkeypatch):
    def fail(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    with pytest.warns(FadWarning, match="No space left"):
        check_scaling()
    with warnings.catch_warnings(action="error"):
        check_scaling(3.0)
    assert not any(folder.iterdir())


def test_it_is_off_when_the_variable_is_empty(compilations, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAD_CACHE_DIR", "")
    assert [entry(b"key", code) for code in (b"one", b"two")] == [b"one", b"two"]
    assert not any(tmp_path.iterdir())
