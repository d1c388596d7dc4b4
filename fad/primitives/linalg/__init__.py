"""Linear algebra on stacks of matrices: solves, factorisations, determinants and spectra."""
