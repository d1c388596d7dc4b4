"""`np.polynomial`, which is traced from its own source. These are the steps that would drop a derivative."""
