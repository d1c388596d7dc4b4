"""Functions over published packages, as pip installs them, and how many of them fad can transform."""
