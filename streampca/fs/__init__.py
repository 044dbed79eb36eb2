"""Paths, URLs, stamps, and writing files all or nothing. Knows no formats."""
