"""`jit` with the GPU back end, as a user meets it."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import fad
from fad.backends.wgpu import device
from fad.backends.wgpu.arrays import DeviceArray
from fad.errors import ArgumentError, BackendError, MutationError
from tests.helpers.gpu import whole

pytestmark = pytest.mark.filterwarnings("error::fad.errors.FadWarning")


def gpu_jit(f):
    return fad.jit(f, backend="wgpu")


def test_a_training_loop_copies_no_array(monkeypatch):
    def step(params, x, y, rate):
        loss, slopes = fad.value_and_grad(lambda p: np.mean((x @ p["w"] + p["b"] - y) ** 2))(params)
        return fad.tree.map(lambda p, slope: p - rate / 2 * slope, params, slopes), loss

    x = whole(200, 20)
    want, y = {"w": np.zeros(20, np.float32), "b": np.float32(0)}, x @ whole(20, seed=1)
    params, *data = fad.to_device((want, x, y))
    fast, gpu, moved = gpu_jit(step), device.the_device(), []
    fast(params, *data, 0.1)
    with monkeypatch.context() as patch:
        read, write = gpu.read, gpu.write
        patch.setattr(gpu, "read", lambda spans: moved.extend(span.words for span in spans) or read(spans))
        patch.setattr(gpu, "write", lambda *args: moved.append(args[-1].size) or write(*args))
        for n in range(40):
            params, loss = fast(params, *data, 0.1 / (1 + n))
            want, expected = step(want, x, y, 0.1 / (1 + n))
    assert max(moved) <= 2
    assert type(params["w"]) is type(loss) is DeviceArray
    np.testing.assert_allclose(np.asarray(params["w"]), want["w"], atol=1e-5, strict=True)
    assert float(loss) == pytest.approx(expected, rel=1e-4)


def test_results_are_numpys_unless_an_argument_is_on_the_device():
    f, x = gpu_jit(lambda a, b: (a + b, a.sum(), b)), whole(30)
    assert list(map(type, f(x, x))) == [np.ndarray, np.float32, np.ndarray]
    first, second = f(x, fad.to_device(x)), f(fad.to_device(2 * x), x)
    assert {*map(type, first + second)} == {DeviceArray}
    np.testing.assert_array_equal([first[0], second[0], first[2]], [2 * x, 3 * x, x])


def test_a_device_array_is_a_snapshot_that_numpy_can_read():
    x = np.arange(6, dtype=np.int8).reshape(2, 3).T
    moved = fad.to_device({"x": x, "flag": np.True_, "rate": 0.5, "name": "a", "loss": np.float32(1.5)})
    there, want = moved["x"], x.copy()
    x[...] = np.asarray(there)[...] = 9
    for y in (there, pickle.loads(pickle.dumps(there)), there * 1):
        np.testing.assert_array_equal(np.asarray(y), want, strict=True)
    assert (there.shape, there.ndim, there.size, len(there), repr(there)) == ((3, 2), 2, 6, 3, "DeviceArray(i8[3,2])")
    assert (moved["rate"], moved["name"], bool(moved["flag"])) == (0.5, "a", True)
    assert (f"{moved['loss']:.2f}", moved["loss"] == 1.5, int(moved["loss"])) == ("1.50", True, 1)
    assert fad.to_device(there) is there
    with pytest.raises(MutationError):
        there += 1


def test_branches_and_bad_indices_with_device_arguments():
    f = gpu_jit(lambda x, i: x[i] * 2 if x.sum() > 0 else x[i] - 1)
    x, i = np.arange(30, dtype=np.float32), np.arange(20)
    for sign in (1, -1, 1, -1):
        got = f(*fad.to_device((sign * x, i)))
        assert type(got) is DeviceArray
        np.testing.assert_array_equal(got, 2 * i if sign > 0 else -i - 1)
    with pytest.raises(IndexError, match="out of bounds"):
        f(*fad.to_device((x, i + 11)))


def test_device_arrays_in_closures_and_under_other_transforms():
    x = whole(30)
    there = fad.to_device(x)
    closed = gpu_jit(lambda w: w * there)
    for _ in range(4):
        np.testing.assert_array_equal(closed(x), x * x)
    there = fad.to_device(x + 1)
    np.testing.assert_array_equal(closed(x), x * (x + 1))
    np.testing.assert_array_equal(fad.grad(gpu_jit(lambda w, x: (w * x).sum()))(x, there), x + 1)
    with pytest.raises(ArgumentError, match='backend="wgpu"'):
        fad.jit(np.sin)(there)


@pytest.mark.parametrize("use", [fad.to_device, lambda x: gpu_jit(np.sin)(x)])
def test_float64_arrays_are_refused(use):
    with pytest.raises(BackendError, match=r"float64 array of shape \(3,\). Cast it to float32"):
        use(np.ones(3))


def test_python_floats_keep_their_precision():
    f = gpu_jit(lambda x, beta, t: (x / (1 - beta ** (t + 1)), beta * 2))
    for beta, t in [(0.999999999, 0), (0.5, 3)]:
        scaled, doubled = f(np.ones(20, np.float32), beta, t)
        np.testing.assert_allclose(scaled, np.full(20, 1 / (1 - beta ** (t + 1)), np.float32), rtol=1e-6, strict=True)
        assert (type(doubled), doubled) == (float, 2 * beta)


def test_threads_share_a_function():
    f, x = gpu_jit(lambda x, i: (x - x.max())[i].sum()), whole(500)
    f(x, np.arange(400))
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda n: f(x * n, np.arange(400)), range(40)))
    assert got == [n * (x - x.max())[:400].sum() for n in range(40)]


def offer_adapters(monkeypatch, preferred, adapters):
    monkeypatch.setattr("wgpu.gpu.request_adapter_sync", lambda **_: preferred)
    monkeypatch.setattr("wgpu.gpu.enumerate_adapters_sync", lambda: adapters)
    monkeypatch.setattr(device, "_opened", device.Device)


def broken_adapter(kind, tried, features=("shader-int64",)):
    def request_device_sync(**options):
        tried.append(kind)
        raise RuntimeError("lost")

    info = {"adapter_type": kind}
    return SimpleNamespace(summary=kind, info=info, features=features, request_device_sync=request_device_sync)


def test_no_adapter(monkeypatch):
    offer_adapters(monkeypatch, None, [])
    with pytest.raises(BackendError, match=r"no GPU adapter.*mesa-vulkan-drivers"):
        gpu_jit(np.sin)(whole(3))


def test_every_adapter_is_tried_best_first(monkeypatch):
    tried = []
    adapters = [broken_adapter(kind, tried) for kind in ("CPU", "IntegratedGPU", "Unknown", "DiscreteGPU")]
    offer_adapters(monkeypatch, broken_adapter("old", tried, features=()), adapters)
    with pytest.raises(BackendError, match=r"old lacks 64-bit integers; DiscreteGPU: lost; .*CPU: lost"):
        device.the_device()
    assert tried == ["DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"]


def test_a_lesser_adapter_is_used_if_the_best_will_not_do(monkeypatch):
    real = sys.modules["wgpu"].gpu.enumerate_adapters_sync()
    best = broken_adapter("DiscreteGPU", [], features=())
    offer_adapters(monkeypatch, best, [best, broken_adapter("DiscreteGPU", []), *real])
    opened = device.Device()
    (words,) = opened.read([device.Span(opened.upload(np.arange(3, dtype=np.uint32)), 0, 3)])
    assert words.tolist() == [0, 1, 2]


def test_shapes_share_a_constant_on_the_device(monkeypatch):
    data, uploads, upload = whole(5000), [], device.Device.upload
    monkeypatch.setattr(
        device.Device, "upload", lambda self, x, *more: uploads.append(x.size) or upload(self, x, *more)
    )
    f = gpu_jit(lambda x: x.sum() * data)
    for n in (2, 3, 4):
        np.testing.assert_array_equal(f(np.ones(n, np.float32)), n * data)
    assert uploads.count(data.size) == 1


def test_no_wgpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(BackendError, match="'gpu' extra"):
        gpu_jit(np.sin)


def test_a_forked_process_is_refused(monkeypatch):
    monkeypatch.setattr(device.the_device(), "process", -1)
    with pytest.raises(BackendError, match="'spawn'"):
        fad.to_device(whole(3))


def test_importing_fad_does_not_import_wgpu():
    subprocess.run(
        [sys.executable, "-c", "import sys, fad; fad.jit, fad.to_device; assert 'wgpu' not in sys.modules"], check=True
    )


def test_a_special_point_is_reported_on_a_later_call():
    gradient = fad.jit(fad.grad(lambda x: np.sum(np.where(x == 0, 1, np.exp(x)))), backend="wgpu")
    gradient(fad.to_device(np.float32([1, 2])))
    with pytest.warns(fad.errors.SpecialPointWarning):
        gradient(fad.to_device(np.float32([0, 2])))
