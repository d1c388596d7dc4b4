"""Random keys, and random programs of views and writes. Their choices depend on shapes alone, never on values."""

import operator

import numpy as np

import fad
import fad.numpy as fnp


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_slice(rng, n):
    if rng.random() < 0.4:
        return slice(None, None, pick(rng, [None, None, -1, 2]))
    start, stop = (pick(rng, [None, None, *range(-n - 1, n + 2)]) for _ in range(2))
    return slice(start, stop, pick(rng, [None, None, None, 2, -1, -2]))


def random_key(rng, shape, fancy):
    """A key that NumPy mostly accepts."""
    key, axis, count = [], 0, rng.integers(1, 4)
    while axis < len(shape) and rng.random() < 0.9:
        n = shape[axis]
        kinds = ["slice"] * 3 + ["int", "new", "ellipsis"] + ["array", "array", "mask", "scalar", "bool"] * fancy
        kind = pick(rng, kinds)
        if kind == "new":
            key.append(None)
        elif kind == "bool":
            key.append(pick(rng, [True, np.True_, np.array(True), False]))
        elif kind == "ellipsis" and not any(entry is Ellipsis for entry in key):
            key.append(...)
            axis += rng.integers(len(shape) - axis + 1)
        elif kind == "mask":
            lengths = shape[axis : axis + rng.integers(1, 3)]
            key.append(rng.permutation(np.prod(lengths)).reshape(lengths) < count)
            axis += len(lengths)
        else:
            if kind == "array" and n:
                positions = rng.integers(-n, n, pick(rng, [(count,), (count,), (2, 1), (1,), (2, count), ()]))
                key.append(pick(rng, [positions, positions, positions.tolist(), np.array(positions.T, "i2").T]))
            elif kind in ("int", "scalar") and n:
                key.append((int if kind == "int" else np.int64)(rng.integers(-n, n)))
            else:
                key.append(random_slice(rng, n))
            axis += 1
    return key[0] if len(key) == 1 and rng.random() < 0.5 else tuple(key)


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(0, 3)):
        shape.append(pick(rng, [n for n in range(1, size + 1) if size % n == 0] or [1]))
        size //= shape[-1]
    return (*shape, size)


def set_shape(rng, x):
    x.shape = random_shape(rng, x.size)
    return x


def nonempty_key(rng, x, fancy):
    key = random_key(rng, x.shape, fancy)
    return key if np.empty(x.shape)[key].size else ...


MAKERS = [
    lambda rng, x: x[nonempty_key(rng, x, False)],
    lambda rng, x: x[nonempty_key(rng, x, False)],
    lambda rng, x: x[random_key(rng, x.shape, True)],
    lambda rng, x: x.T,
    lambda rng, x: x.transpose(rng.permutation(x.ndim)),
    lambda rng, x: x.reshape(random_shape(rng, x.size), order=pick(rng, "CCFA")),
    lambda rng, x: x.reshape(random_shape(rng, x.size)),
    lambda rng, x: x.ravel(pick(rng, "CCFAK")),
    lambda rng, x: x.flatten(pick(rng, "CFAK")),
    lambda rng, x: x.copy(pick(rng, "CFAK")),
    lambda rng, x: x.astype(x.dtype, pick(rng, "CFAK"), copy=False),
    lambda rng, x: pick(rng, [fnp.asarray, fnp.array, fnp.ascontiguousarray, fnp.asfortranarray])(x),
    lambda rng, x: pick(rng, [np.squeeze, np.flip, np.atleast_2d, np.atleast_3d, np.real, np.rot90, np.diag])(x),
    lambda rng, x: pick(rng, [np.zeros_like, np.sin, np.negative, np.positive, np.conj])(x),
    lambda rng, x: pick(rng, [x.view, x.conj, x.diagonal])(),
    lambda rng, x: np.broadcast_to(x, (2, *x.shape)),
    lambda rng, x: np.array_split(x, 2, -1)[0],
    lambda rng, x: x * x[..., :1],
    lambda rng, x: np.concatenate([x, x[:1]]),
    lambda rng, x: fnp.zeros(x.shape, order=pick(rng, "CF")),
    set_shape,
]


def source(rng, pool, shape):
    """Something to write, which may well overlap its destination."""
    size = int(np.prod(shape))
    arrays = [x for x in pool if x.size >= max(size, 1)]
    if not arrays or rng.random() < 0.1:
        return pick(rng, [0.5, pool[0].sum() / 10])
    x = pick(rng, arrays)
    return x if x.shape == shape else x.reshape(-1)[:: pick(rng, [1, -1])][:size].reshape(shape)


def write(rng, pool, x):
    kind = pick(rng, ["basic", "basic", "fancy", "operator", "operator", "augmented", "mask", "out", "flat", "at"])
    key = random_key(rng, x.shape, kind in ("fancy", "augmented", "at"))
    shape = np.empty(x.shape)[key].shape if kind in ("basic", "fancy", "augmented", "at") else x.shape
    value = source(rng, pool, shape)
    if kind == "basic":
        # With overlapping vectors of unequal strides, NumPy's own result depends on its order of copying.
        x[key] = value if len(shape) != 1 else value + 0
    elif kind == "fancy":
        x[key] = value + 0
    elif kind == "operator":
        pick(rng, [operator.iadd, operator.isub, operator.imul])(x, value)
    elif kind == "augmented":
        x[key] += value
    elif kind == "mask":
        x[x > 0.3] = np.sum(value) / 10
    elif kind == "out":
        np.sin(value + np.zeros(x.shape), out=x, where=rng.random(x.shape) < 0.7)
    elif kind == "flat":
        x.flat[random_slice(rng, x.size)] = value + 0
    else:
        pick(rng, [np.add, np.multiply]).at(x, key, value + 0)


def random_program(seed, steps=14):
    """A function of two arrays that returns every array it has made, and a log of which steps were refused."""

    def program(*args):
        rng, pool, log = np.random.default_rng(seed), list(args), []
        for _ in range(steps):
            x = pool[-1] if rng.random() < 0.4 else pick(rng, pool)
            step = np.random.default_rng(rng.integers(2**32))
            try:
                if rng.random() < 0.55:
                    made = pick(step, MAKERS)(step, x)
                    pool += [made] if isinstance(made, np.ndarray) and made.size < 100 and made.ndim < 5 else []
                elif x.flags.writeable:
                    write(step, pool, x)
                log.append(0)
            except fad.errors.FadError:
                raise
            except (ValueError, IndexError, AttributeError):
                log.append(1)
        return pool, np.array(log)

    return program
