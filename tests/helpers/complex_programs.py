"""The random programs of `fusion_programs`, on complex values.

Their parts are small whole numbers, NaN and infinities, so arithmetic on them is exact too.
"""

import numpy as np

from tests.helpers import fusion_programs


class Writer(fusion_programs.Writer):
    dtypes = "c16", "c16", "c8"

    def new_input(self, value):
        if not self.depth and len(self.inputs) < 2:  # the program's first two arguments
            value = self.random_value(value.shape, np.dtype(self.choose(self.dtypes)))
        return super().new_input(value)

    def random_value(self, shape, dtype):
        if np.dtype(dtype).kind != "c":
            return super().random_value(shape, dtype)
        value, draw = np.empty(shape, dtype), super().random_value
        value.real, value.imag = (draw(shape, np.finfo(dtype).dtype) for _ in range(2))
        return value[()]

    def part(self, z, imaginary):
        return self.emit("imag", z) if imaginary else self.emit("cast", z, dtype=np.finfo(z.type.dtype).dtype)

    def units(self, z):
        """Factors whose products stay small: 1, i, -1 and -i."""
        one, i = (self.scalar(number, z.type.dtype) for number in (1, 1j))
        unit = self.emit("where", self.emit("less", z, i), one, i)
        return self.emit("where", self.emit("less", self.emit("conjugate", z), one), unit, self.emit("negative", unit))

    def elementwise(self, x):
        shape, dtype = x.type
        if dtype.kind != "c":
            return super().elementwise(x)
        y = self.typed(tuple(1 if self.rng.random() < 0.2 else n for n in shape)[self.choose([0, 0, 0, 1]) :], dtype)
        name = self.choose(["add", "subtract", "multiply", "multiply", "scale", "maximum", "equal", "where", "others"])
        if name == "where":
            return self.emit("where", self.emit("less", y, x), y, self.emit("conjugate", x))
        if name == "others":
            turned = self.emit("divide", self.finite(x), self.units(y))
            return self.choose([turned, self.emit("rint", self.emit("sqrt", turned))])
        return self.emit(name, *self.choose([(x, y), (y, x)]))

    def cast(self, x):
        if x.type.dtype.kind == "c":
            return self.choose(
                [self.part(x, False), self.part(x, True), self.converted(x, np.dtype(self.choose(self.dtypes)))]
            )
        if x.type.dtype.kind == "f":
            return self.emit("complex", x, self.typed(*x.type))
        return self.converted(x, np.dtype(self.choose(self.dtypes)))

    def reduce(self, x):
        if x.type.dtype.kind != "c" or not x.type.ndim:
            return super().reduce(x)
        name = self.choose(["sum", "sum", "prod"])
        return self.emit(name, x if name == "sum" else self.units(x), axes=self.axes(x))

    def matmul(self, x):
        if x.type.dtype.kind != "c":
            return super().matmul(x)
        if x.type.ndim and x.type.shape[-1] < 400 and x.type.size < 10_000:
            n, columns = x.type.shape[-1], self.choose(self.sizes[:6])
            y = self.typed(self.choose([(n,), (n, columns), (*x.type.shape[:-2], n, columns)]), x.type.dtype)
            return self.emit("matmul", self.finite(x), self.finite(y))

    def running(self, x):
        if x.type.dtype.kind != "c" or not (x.type.ndim and x.type.size):
            return super().running(x)
        name, reverse = self.choose(["cumsum", "accumulate", "recurrence"]), self.choose([False, True])
        if name == "recurrence":
            links = self.units(self.typed((*x.type.shape[:-1], x.type.shape[-1] - 1), x.type.dtype))
            return self.emit(name, links, self.finite(x), reverse=reverse)
        return (
            self.emit(name, x, reverse=reverse)
            if name == "cumsum"
            else self.emit(name, self.units(x), ufunc=np.multiply)
        )

    def convolve(self, x):
        if x.type.dtype.kind != "c" or not (x.type.ndim and 0 < x.type.size < 3000):
            return super().convolve(x)
        taps = self.finite(self.typed((self.choose([1, 3, 7]),), x.type.dtype))
        return self.emit("convolve", self.finite(x), taps, window=(range(1, x.type.shape[-1] + 2),))

    def bounded(self, x):
        if x.type.dtype.kind != "c":
            return super().bounded(x)
        return self.emit("complex", *[self.bounded(self.part(x, imaginary)) for imaginary in (False, True)])


def assert_same_parts(got, want):
    """A NaN in one part must not hide the other."""
    for x, y in zip(got, want, strict=True):
        np.testing.assert_array_equal(np.real(x), np.real(y), strict=True)
        np.testing.assert_array_equal(np.imag(x), np.imag(y), strict=True)
