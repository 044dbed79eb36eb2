"""Loadings with the labels of their features, and the files that they are written to."""
