"""Programs, primitives, traces, pytrees and errors. Nothing here knows a particular primitive or a derivative."""
