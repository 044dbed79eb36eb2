"""Turning what the user passed into a Source. Only this package looks at its type."""
