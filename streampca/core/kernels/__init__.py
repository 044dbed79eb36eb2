"""Kernels add blocks of rows to running sums."""
