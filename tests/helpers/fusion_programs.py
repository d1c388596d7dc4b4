"""Seeded random programs that stress fusion: index transformations, writes, reductions and control flow.

Values are small whole numbers, NaN and infinities, so the order of a sum does not matter and results are exact.
"""

import math

import numpy as np

from fad.core.ir import Equation, Literal, Program, Var, type_of
from fad.core.primitive import PRIMITIVES

SIZES = {
    "tiny": [1, 2, 2, 3, 3, 4, 5],
    "odd": [0, 1, 2, 3, 3, 5, 7, 8, 9, 13, 17, 17, 33, 33],
    "large": [1, 2, 3, 10, 37, 64, 131, 300, 2051, 20_011],
}
_MOST_ELEMENTS = 150_000
_LARGEST = {"f": 60, "i": 60, "b": 1, "c": 60}  # sums of _MOST_ELEMENTS such values are exact in float32


class Writer:
    """Runs each equation as it is written, and keeps it only if its values stay small."""

    def __init__(self, rng, sizes, compounds, depth=0):
        self.rng, self.sizes, self.compounds, self.depth = rng, sizes, compounds, depth
        self.inputs, self.equations, self.values, self.pool = [], [], {}, []

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def random_shape(self):
        while (
            math.prod(shape := tuple(self.choose(self.sizes) for _ in range(self.choose([0, 1, 1, 2, 2, 2, 3]))))
            > 50_000
        ):
            pass
        return shape

    def random_value(self, shape, dtype):
        value = self.rng.integers(-3, 4, shape).astype(dtype)
        if value.dtype.kind == "f" and self.rng.random() < 0.2:
            special = self.rng.random(shape) < 2 / (value.size + 8)
            value = np.where(special, self.rng.choice([np.nan, np.inf, -np.inf], shape), value).astype(dtype)
        return value[()]

    def new_input(self, value):
        self.inputs.append(var := Var(type_of(value)))
        self.values[var] = value
        self.pool.append(var)
        return var

    def given(self, value):
        """An input or a literal. Inner programs have only the inputs that their primitive gives them."""
        if not self.depth and self.rng.random() < 0.7:
            return self.new_input(value)
        self.values[literal := Literal(np.asarray(value))] = value
        return literal

    def emit(self, name, *inputs, **params):
        primitive = PRIMITIVES[name]
        with np.errstate(all="ignore"):
            results = primitive.impl(*(self.values[x] for x in inputs), **params)
        results = list(results) if primitive.multiple else [results]
        outputs = tuple(map(Var, primitive.output_types([x.type for x in inputs], params)))
        self.equations.append(Equation(primitive, inputs, outputs, params))
        self.values.update(zip(outputs, results))
        return outputs if primitive.multiple else outputs[0]

    def scalar(self, number, dtype):
        self.values[literal := Literal(np.array(number, dtype))] = np.dtype(dtype).type(number)
        return literal

    def pick(self):
        return self.pool[-min(self.rng.geometric(0.35), len(self.pool))]

    def typed(self, shape, dtype):
        """Something of this type, if possible made from an earlier value."""
        for x in self.rng.permutation(np.array(self.pool[-12:], object)):
            have = x.type.shape
            if x.type.dtype.kind == "c" and dtype.kind != "c":
                continue
            if have == shape:
                found = x
            elif len(have) == len(shape) and all(a >= b for a, b in zip(have, shape)):
                found = self.emit("slice", x, index=tuple(self.span(a, b) for a, b in zip(have, shape)))
            elif sorted(have) == sorted(shape) and len(set(have)) == len(have):
                found = self.emit("transpose", x, axes=tuple(map(have.index, shape)))
            elif len(have) <= len(shape) and all(a in (1, b) for a, b in zip(have[::-1], shape[::-1])):
                found = self.emit("broadcast", x, shape=shape)
            else:
                continue
            if self.rng.random() < 0.7:
                return self.converted(found, dtype)
        if self.rng.random() < 0.2:
            return self.emit("broadcast", self.scalar(self.choose([0, 0, 1, 2]), dtype), shape=shape)
        return self.given(self.random_value(shape, dtype))

    def finite(self, x):
        return self.emit("where", self.emit("isfinite", x), x, self.scalar(1, x.type.dtype))

    def converted(self, x, dtype):
        if x.type.dtype.kind == "f" and dtype.kind in "ic":
            x = self.finite(x)
        return x if x.type.dtype == dtype else self.emit("cast", x, dtype=dtype)

    def span(self, n, length):
        step = self.choose([step for step in (1, 1, 1, 1, -1, 2, -3) if (length - 1) * abs(step) < n or not length])
        room = n - (length - 1) * abs(step) if length else 1
        start = self.choose([0, room - 1, int(self.rng.integers(room))])
        return range(start, start + length * abs(step), abs(step))[:: 1 if step > 0 else -1]

    def window(self, shape):
        return tuple(
            int(self.rng.integers(n))
            if n and self.rng.random() < 0.2
            else self.span(n, max(0, self.choose([n, n, n - 1, n - 1, n - 2, n // 2, min(n, 2)])))
            for n in shape
        )

    def axes(self, x):
        count = self.rng.integers(1, x.type.ndim + 1)
        return tuple(sorted(map(int, self.rng.choice(x.type.ndim, count, replace=False))))

    # Each of the following takes an earlier value, and returns new ones or None.

    def elementwise(self, x):
        shape, dtype = x.type
        narrow = tuple(1 if self.rng.random() < 0.2 else n for n in shape)[self.choose([0, 0, 0, 1]) :]
        y = self.typed(narrow, dtype)
        if dtype.kind in "bc":
            return self.emit("logical_xor" if dtype.kind == "b" else "subtract", x, y)
        name = self.choose(["add", "add", "subtract", "multiply", "scale", "maximum", "less", "where", "costly"])
        if name == "where":
            return self.emit("where", self.emit("less", y, x), y, self.emit("negative", x))
        if name == "costly":
            return self.emit("rint", self.emit("exp", self.emit("sin", x))) if dtype.kind == "f" else None
        return self.emit(name, *self.choose([(x, y), (y, x)]))

    def cast(self, x):
        if x.type.dtype.kind != "c":
            return self.converted(x, np.dtype(self.choose(["f8", "f8", "f4", "i8", "i4", "?", "c16"])))

    def outer(self, x):
        column = self.emit("reshape", x, shape=(*x.type.shape, 1))
        if x.type.ndim < 4 and x.type.size * (n := self.choose(self.sizes)) <= _MOST_ELEMENTS:
            return self.emit("add", column, self.typed((n,), x.type.dtype))

    def slice(self, x):
        return self.emit("slice", x, index=self.window(x.type.shape))

    def transpose(self, x):
        return self.emit("transpose", x, axes=tuple(map(int, self.rng.permutation(x.type.ndim))))

    def reshape(self, x):
        size = x.type.size
        first = self.choose([n for n in range(1, min(size, 140) + 1) if size % n == 0] or [1])
        shapes = [
            (size,),
            (first, size // first),
            (size // first, 1, first),
            x.type.shape[::-1],
            (1, *x.type.shape[:3]),
        ]
        if math.prod(shape := self.choose(shapes)) == size:
            return self.emit("reshape", x, shape=shape)

    def roll(self, x):
        if x.type.ndim and (n := x.type.shape[axis := int(self.rng.integers(x.type.ndim))]) > 1:
            rolled = self.emit("roll", x, shift=self.choose([1, n - 1, n // 2]), axis=axis)
            return self.choose([rolled, self.emit("add", rolled, x)])

    def concatenate(self, x):
        if x.type.ndim and x.type.size < _MOST_ELEMENTS // 12:
            shape, axis = x.type.shape, int(self.rng.integers(x.type.ndim))
            lengths = [self.choose([0, 1, 2, shape[axis]]) for _ in range(self.choose([1, 1, 2, 10]))]
            parts = [self.typed((*shape[:axis], n, *shape[axis + 1 :]), x.type.dtype) for n in lengths]
            parts.insert(self.rng.integers(len(parts) + 1), x)
            return self.emit("concatenate", *parts, axis=axis)

    def embed(self, x):
        shape = tuple(self.choose([n, n + 1, n + 2, 2 * n + 1]) for n in x.type.shape)
        return self.emit("embed", x, index=tuple(map(self.span, shape, x.type.shape)), shape=shape)

    def write(self, x):
        for _ in range(self.choose([1, 1, 3])):
            index = self.window(x.type.shape)
            value = self.typed(tuple(len(i) for i in index if isinstance(i, range)), x.type.dtype)
            x = self.emit(self.choose(["set_slice", "add_slice"]), x, value, index=index)
        return x

    def reduce(self, x):
        if x.type.ndim and x.type.dtype.kind != "c":
            axes, name = self.axes(x), self.choose(["sum", "sum", "sum", "max", "min", "argmax", "prod"])
            if x.type.dtype.kind == "b":
                return self.emit(self.choose(["any", "all"]), x, axes=axes)
            if name == "argmax" and x.type.size:
                return self.emit(self.choose(["argmax", "argmin"]), x, axis=axes[0])
            if name == "prod":
                return self.emit("prod", self.emit("sign", x), axes=axes)
            return self.emit(name if x.type.size else "sum", x, axes=axes)

    def indexed(self, x):
        if x.type.ndim and x.type.size:
            axes, shape = self.axes(x), self.choose([(), (), self.random_shape()[:2]])
            window = shape + tuple(n for axis, n in enumerate(x.type.shape) if axis not in axes)
            if math.prod(window) > _MOST_ELEMENTS or len(window) > 4:
                return None
            shapes = [shape, *(shape[self.choose([0, 1]) :] for _ in axes[1:])]
            sizes = [x.type.shape[axis] for axis in axes]
            indices = [self.given(self.rng.integers(-n, n, part)[()]) for n, part in zip(sizes, shapes)]
            name = self.choose(["gather", "scatter", "scatter_add"])
            return self.emit(name, x, *[self.typed(window, x.type.dtype)] * (name != "gather"), *indices, axes=axes)

    def matmul(self, x):
        if x.type.ndim and x.type.dtype.kind in "fi" and x.type.shape[-1] < 2200:
            n, columns = x.type.shape[-1], self.choose(self.sizes[:8])
            shape = self.choose([(n,), (n, columns), (*x.type.shape[:-2], n, columns)])
            if max(x.type.size // max(n, 1) * columns, math.prod(shape)) <= _MOST_ELEMENTS:
                return self.emit("matmul", x, self.typed(shape, x.type.dtype))

    def running(self, x):
        if x.type.ndim and x.type.size and x.type.dtype.kind in "fi":
            *batch, n = x.type.shape
            name, reverse = self.choose(["cumsum", "cumsum", "accumulate", "recurrence"]), self.choose([False, True])
            if name == "accumulate":
                ufunc = self.choose([np.multiply, np.maximum, np.fmin])
                return self.emit(name, self.emit("sign", x) if ufunc is np.multiply else x, ufunc=ufunc)
            if name == "recurrence" and x.type.dtype.kind == "f":
                links = self.emit("sign", self.finite(self.typed((*batch, n - 1), x.type.dtype)))
                return self.emit(name, links, self.finite(x), reverse=reverse)
            return self.emit("cumsum", x, reverse=reverse)

    def convolve(self, x):
        if x.type.ndim and x.type.size < 3000 and x.type.dtype.kind in "fi":
            n = min(x.type.ndim, self.choose([1, 1, 2]))
            taps = tuple(self.choose([1, 2, 3, 7]) for _ in range(n))
            other = self.typed(x.type.shape[:-n][self.choose([0, 1, 9]) :] + taps, x.type.dtype)
            window = tuple(
                self.choose([range(m + k - 1), range(k - 1, m), range(-2, 3), range(k // 2, m + 9)])
                for m, k in zip(x.type.shape[-n:], taps)
            )
            return self.emit("convolve", *[self.finite(x), self.finite(other)][:: self.choose([1, -1])], window=window)

    def search(self, x):
        if x.type.dtype.kind != "c":
            table = self.given(np.sort(self.random_value((self.choose(self.sizes[:8]),), x.type.dtype)))
            return self.emit("searchsorted", table, x, side=self.choose(["left", "right"]))

    def inner(self, values, types, extra=0):
        """A program of arguments like `values`, with results of `types` and `extra` more."""
        writer = self.__class__(self.rng, self.sizes, self.compounds, self.depth + 1)
        for value in values:
            writer.new_input(value)
        writer.grow(self.choose([0, 3, 8]))
        outputs = [writer.bounded(writer.typed(*type)) for type in types] + [writer.pick() for _ in range(extra)]
        for number, type in enumerate(types):
            same = [x for x in writer.inputs if x.type == type]
            if same and self.rng.random() < 0.4:
                outputs[number] = writer.write(same[0]) if self.rng.random() < 0.7 else same[0]
        return Program(writer.inputs, writer.equations, outputs)

    def scan(self, x):
        consts, carry = [self.pick()], [x, *(self.typed(*x.type) for _ in range(self.choose([0, 1])))]
        xs = [y for y in [self.pick()] if y.type.ndim and 0 < y.type.shape[0] < 20]
        length = xs[0].type.shape[0] if xs else self.choose([0, 1, 3])
        values = [self.values[y] for y in consts + carry] + [self.values[y][0] for y in xs]
        body = self.inner(values, [y.type for y in carry], extra=self.choose([0, 1, 2]))
        params = {"length": length, "reverse": self.choose([False, True]), "n_consts": 1, "n_carry": len(carry)}
        return self.emit("scan", *consts, *carry, *xs, body=body, **params)

    def cond(self, x):
        operands = [x, self.pick()]
        branches = tuple(self.inner([self.values[y] for y in operands], [x.type, x.type]) for _ in range(2))
        return self.emit("cond", self.typed((), np.dtype(bool)), *operands, branches=branches)

    def bounded(self, x):
        """`x`, with its finite values wrapped into a small range."""
        dtype = x.type.dtype
        if dtype.kind not in "fi":
            return x
        small = self.emit("less", self.emit("absolute", x), self.scalar(20, dtype))
        return self.emit("where", small, x, self.emit("sign", x))

    def grow(self, count):
        kinds = [self.elementwise] * 6 + [self.slice, self.write, self.reduce] * 2
        kinds += [self.cast, self.outer, self.transpose, self.reshape, self.roll, self.concatenate, self.embed]
        kinds += [self.indexed, self.matmul] + [self.scan, self.cond] * (self.depth < 2)
        kinds += [self.running, self.running, self.convolve, self.search] * 2 * self.compounds
        for _ in range(count):
            made = self.choose(kinds)(self.pick())
            for x in made if isinstance(made, tuple) else [made] * (made is not None):
                value = np.asarray(self.values[x])
                if value.size <= _MOST_ELEMENTS:
                    too_large = np.any(np.isfinite(value) & (abs(value) > _LARGEST[value.dtype.kind]))
                    self.pool.append(self.bounded(x) if too_large else x)


def random_program(seed, sizes, compounds=False, kind=Writer):
    """A program, its arguments and its results."""
    writer = kind(np.random.default_rng(seed), SIZES[sizes], compounds)
    for _ in range(2):
        writer.new_input(writer.random_value(writer.random_shape(), np.dtype(writer.choose(["f8", "f8", "f4"]))))
    writer.grow(writer.choose([5, 12, 25, 40]))
    read = {x for equation in writer.equations for x in equation.inputs}
    outputs = [*[x for x in writer.pool if x not in read][-6:], writer.pick()]
    program = Program(writer.inputs, writer.equations, outputs)
    return program, [writer.values[x] for x in writer.inputs], [writer.values[x] for x in outputs]
