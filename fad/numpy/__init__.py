"""NumPy's functions, written in primitives, a family to a file. Importing a family enters its twins in the table."""

from fad.numpy import creation, indexing, joining, methods, products, reductions, shapes, ufuncs  # noqa: F401
