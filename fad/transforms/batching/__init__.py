"""`vmap`, and the trace that applies each primitive's batching rule."""
