"""Python's built-ins and standard library, for traced values."""
