"""Random draws from NumPy's own generators, as pure operations on their state."""
