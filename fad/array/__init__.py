"""How a tracer behaves as an ndarray: dispatch of NumPy's functions, operators, methods, indexing, views and writes.

The functions themselves are in `fad.overrides.numpy`.
"""

from fad.array.methods import install_array_behaviour

install_array_behaviour()
