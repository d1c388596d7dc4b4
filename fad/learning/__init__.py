"""What is behind `fad.nn` and `fad.optim`."""
