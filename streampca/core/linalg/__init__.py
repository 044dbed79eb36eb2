"""Eigensolvers, and control of the BLAS threads."""
