"""The IR, primitives, tracers, pytrees and errors. Nothing here knows a particular operation or derivative.

Each module imports only those before it: `arrays`, `context`, `errors`, `tree`, `overrides`, `notes`, `nans`, `ir`,
`tracing`, `sites`, `numerals`, `primitive`, `values`, `ownership`, `state`, `interpreter`, `examples`, `staging`,
`stateful`, `signature`, `printer`, `drawing`, `program`.
"""
