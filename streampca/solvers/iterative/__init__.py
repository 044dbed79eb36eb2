"""The iterative solver, for many rows and many columns: each pass multiplies a thin block."""
