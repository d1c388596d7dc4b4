"""NumPy's functions, written in primitives, one family to a file."""
