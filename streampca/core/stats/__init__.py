"""Summaries of rows that can be merged."""
