"""SciPy's functions for traced values, laid out as SciPy is."""
