"""The IR, primitives, tracers, pytrees and errors. Nothing here knows a particular operation or derivative.

Each module imports only those before it: `arrays`, `context`, `errors`, `tree`, `overrides`, `nans`, `ir`, `tracing`,
`primitive`, `values`, `ownership`, `interpreter`, `staging`, `signature`, `printer`, `drawing`, `program`.
"""
