"""NumPy's generators in hooked code: draws that are traced, and draws whose parameters are."""
