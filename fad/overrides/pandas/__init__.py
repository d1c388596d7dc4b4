"""pandas' series and frames, holding traced values."""
