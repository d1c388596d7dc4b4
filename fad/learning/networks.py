"""The functions that neural networks need and NumPy lacks. All are stable at extreme inputs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fad.array.operands import converted, inexact, operand
from fad.core.arrays import Array, ArrayLike
from fad.core.values import as_result
from fad.primitives.checks import check_that
from fad.primitives.elementwise import chain
from fad.primitives.transcendental import logistic
from fad.transforms.autodiff.reverse import stop_gradient

_Pair = int | tuple[int, int]
_Axis = int | tuple[int, ...] | None


def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`, with derivative 0 at 0.

    >>> fad.nn.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    x = operand(x)
    return as_result(np.where(x <= 0, 0, x))


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and otherwise `negative_slope * x`.

    >>> fad.nn.leaky_relu(np.array([-1.0, 2.0]))
    array([-0.01,  2.  ])
    """
    x = inexact(x)
    return as_result(np.where(x > 0, x, chain(x, converted(negative_slope, x.dtype))))


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`.

    >>> fad.nn.sigmoid(np.array([-1000.0, 0.0]))
    array([0. , 0.5])
    """
    return as_result(logistic(inexact(x)))


def _shifted(x: ArrayLike, axis: _Axis) -> Array:
    """`x` minus its maximum, which leaves the softmax unchanged. Maxima become exactly 0, even if they are +inf."""
    x = inexact(x)
    top = stop_gradient(np.max(x, axis, keepdims=True))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(x == np.inf, 0, x - top)


def softmax(x: ArrayLike, axis: _Axis = -1) -> Array:
    """`exp(x)`, normalised to sum to 1 along `axis`. An entry of `-inf` is masked out.

    >>> fad.nn.softmax(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    weights = np.exp(_shifted(x, axis))
    return weights / np.sum(weights, axis, keepdims=True)


def log_softmax(x: ArrayLike, axis: _Axis = -1) -> Array:
    """The logarithm of `softmax`, without its underflow.

    >>> fad.nn.log_softmax(np.array([0.0, -1000.0]))
    array([    0., -1000.])
    """
    x = _shifted(x, axis)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))


def cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The mean negative log-likelihood, with classes along the last axis of `logits`.

    `labels` holds a class number for each example, or has the shape of `logits` and holds probabilities.

    >>> print(round(fad.nn.cross_entropy(np.zeros((2, 4)), np.array([0, 3])), 4))
    1.3863
    """
    log_p, labels = log_softmax(logits), operand(labels)
    if labels.shape == log_p.shape[:-1] and labels.dtype.kind in "iub":
        classes = np.arange(log_p.shape[-1])
        check_that((labels >= 0) & (labels < len(classes)), f"labels must be in range({len(classes)})", IndexError)
        return -np.mean(np.sum(np.where(labels[..., None] == classes, log_p, 0), -1))
    if labels.shape != log_p.shape:
        raise ValueError(
            f"labels should be integers of shape {log_p.shape[:-1]} or probabilities of shape {log_p.shape}, "
            f"but are {labels.dtype} of shape {labels.shape}"
        )
    with np.errstate(invalid="ignore"):
        return -np.mean(np.sum(chain(log_p, labels), -1))  # a class of probability 0 may have a logit of -inf


def _pair(value: Any, name: str, least: int) -> tuple[int, int]:
    pair = tuple(map(operator.index, value if np.ndim(value) else (value, value)))
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"{name} must be an int or a pair of ints, of at least {least}, but is {value!r}")
    return pair[0], pair[1]


def _patches(
    x: Array, size: tuple[int, ...], stride: _Pair, padding: _Pair | str, dilation: _Pair, fill: float
) -> Array:
    """The sliding windows of images (n, c, h, w), as in im2col: (n, c, places in the window, rows, columns)."""
    if x.ndim != 4:
        raise ValueError(f"images must have the shape (batch, channels, height, width), but have {x.shape}")
    steps, gaps = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    reach = [gap * (n - 1) for n, gap in zip(size, gaps)]
    if isinstance(padding, str) and (padding == "valid" or (padding == "same" and steps == (1, 1))):
        widths = [(r // 2, r - r // 2) if padding == "same" else (0, 0) for r in reach]
    elif isinstance(padding, str):
        raise ValueError(f"padding must be an int, a pair, 'valid', or 'same' with stride 1, but is {padding!r}")
    else:
        widths = [(p, p) for p in _pair(padding, "padding", 0)]
    if any(map(sum, widths)):
        x = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
    rows, columns = (n - r for n, r in zip(x.shape[2:], reach))
    if min(rows, columns) < 1:
        raise ValueError(f"a window of {size} does not fit in padded images of {x.shape[2:]}")
    corners = [(i * gaps[0], j * gaps[1]) for i in range(size[0]) for j in range(size[1])]
    return np.stack([x[:, :, i : i + rows : steps[0], j : j + columns : steps[1]] for i, j in corners], 2)


def conv2d(
    x: ArrayLike, weight: ArrayLike, *, stride: _Pair = 1, padding: _Pair | str = 0, dilation: _Pair = 1
) -> Array:
    """Cross-correlate images `(batch, channels, height, width)` with filters `(filters, channels, height, width)`.

    `padding` is zeros: an int, a pair, `"valid"` or `"same"`. Layout and values are PyTorch's.

    >>> fad.nn.conv2d(np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2)))[0, 0]
    array([[4., 4.],
           [4., 4.]])
    """
    x, weight = operand(x), operand(weight)
    if weight.ndim != 4 or weight.shape[1:2] != x.shape[1:2]:
        raise ValueError(f"filters of shape {weight.shape} do not fit images of shape {x.shape}; both have 4 axes")
    patches = _patches(x, weight.shape[2:], stride, padding, dilation, 0)
    n, channels, places, rows, columns = patches.shape
    out = weight.reshape(len(weight), channels * places) @ patches.reshape(n, channels * places, rows * columns)
    return out.reshape(n, len(weight), rows, columns)


def max_pool2d(x: ArrayLike, size: _Pair, *, stride: _Pair | None = None, padding: _Pair = 0) -> Array:
    """The largest value in each window of images `(batch, channels, height, width)`. `stride` defaults to `size`.

    Ties share the derivative equally.

    >>> fad.nn.max_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    array([[[[5., 7.]]]])
    """
    window = _pair(size, "size", 1)
    return np.max(_patches(inexact(x), window, window if stride is None else stride, padding, 1, -np.inf), 2)
