import numpy as np
import pytest

import fad
from fad import nn


def wave(*shape):
    return np.sin(np.arange(np.prod(shape)) * 1.7).reshape(shape) * 3


FUNCTIONS = {
    "conv2d": lambda x: nn.conv2d(x, wave(3, 2, 2, 3)),
    "conv2d, strided": lambda x: nn.conv2d(x, wave(3, 2, 2, 3), stride=(2, 3), padding=(1, 2), dilation=(3, 1)),
    "conv2d, same": lambda x: nn.conv2d(x, wave(3, 2, 2, 3), padding="same", dilation=(1, 2)),
    "max_pool2d": lambda x: nn.max_pool2d(x, (3, 2), stride=2, padding=1),
    "relu": nn.relu,
    "leaky_relu": nn.leaky_relu,
    "sigmoid": nn.sigmoid,
    "softmax": lambda x: nn.softmax(x, 1),
    "log_softmax": nn.log_softmax,
    "cross_entropy": lambda x: nn.cross_entropy(x.reshape(-1, 6), np.arange(20) % 6),
}

# From torch.nn.functional of PyTorch 2.13, in float64: the shape, and the two weighted sums of the test below.
PYTORCH = {
    "conv2d": ((2, 3, 4, 4), -2.388623857826452, 10.03823934948145),
    "conv2d, strided": ((2, 3, 2, 3), 24.067179838209377, 8.430471048660168),
    "conv2d, same": ((2, 3, 5, 6), 4.56988871553415, 3.4765490268284216),
    "max_pool2d": ((2, 2, 3, 4), 0.3356533940612517, -0.5512185530907703),
    "relu": ((2, 2, 5, 6), 2.4248948711356126, -1.3659758975259877),
    "leaky_relu": ((2, 2, 5, 6), 2.4359191111524963, -1.3507874374840423),
    "sigmoid": ((2, 2, 5, 6), 0.5516199390675015, 0.0359570150828495),
    "softmax": ((2, 2, 5, 6), -0.029544543327974487, -0.013331919796108482),
    "log_softmax": ((2, 2, 5, 6), 1.5005043433706735, 0.5629832873934761),
    "cross_entropy": ((), 3.0466812059693806, -0.4586723176168335),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient_are_pytorchs(name):
    x = wave(2, 2, 5, 6)
    y, pullback = fad.vjp(FUNCTIONS[name], x)
    weights = np.cos(np.arange(y.size)).reshape(y.shape)
    assert y.shape == PYTORCH[name][0]
    sums = np.sum(weights * y), np.sum(pullback(weights)[0] * np.cos(x))
    np.testing.assert_allclose(sums, PYTORCH[name][1:], rtol=1e-10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extreme_inputs(dtype, run):
    x = np.array([[-1e30, 1e30, 0], [-np.inf, 0, 0]], dtype)
    for labels in np.array([1, 2]), np.array([[0, 1, 0], [0, 0, 1]], dtype):
        value, gradient = run(fad.value_and_grad(nn.cross_entropy))(x, labels)
        np.testing.assert_allclose(value, np.log(2) / 2, rtol=1e-6)
        np.testing.assert_array_equal(gradient, np.array([[0, 0, 0], [0, 0.25, -0.25]], dtype), strict=True)
    assert run(fad.grad(lambda x: nn.sigmoid(x).sum()))(x).tolist() == [[0, 0, 0.25], [0, 0.25, 0.25]]
    assert run(nn.softmax)(np.array([np.inf, 0], dtype)).tolist() == [1, 0]
    assert run(fad.grad(nn.relu))(0.0) == 0


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: nn.cross_entropy(x[0, 0], np.array([0, -1, 1])), IndexError),
        (lambda x: nn.cross_entropy(x[0, 0], np.zeros(3)), ValueError),
        (lambda x: nn.conv2d(x, np.ones((1, 2, 2, 2))), ValueError),
        (lambda x: nn.conv2d(x, np.ones((1, 1, 4, 4))), ValueError),
        (lambda x: nn.conv2d(x, x, padding="same", stride=2), ValueError),
        (lambda x: nn.max_pool2d(x[0], 2), ValueError),
    ],
)
def test_bad_input(call, error, run):
    with pytest.raises(error):
        run(call)(np.ones((1, 1, 3, 3)))
