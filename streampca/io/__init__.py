"""Formats: sources of rows, sinks for scores, and the atomic, versioned file. Knows no PCA."""
