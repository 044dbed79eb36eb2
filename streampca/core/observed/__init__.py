"""Probabilistic PCA of rows with gaps, from their observed cells alone: missing="model"."""
