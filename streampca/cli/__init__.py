"""Parsing, printing and exit codes. Whatever is slow to import is imported inside a command."""
