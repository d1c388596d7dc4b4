"""Forward mode, reverse mode, and the Jacobians that are built from them."""
