"""Bringing a folder of results up to date, by writing only the partitions that need it.

`folder` says what the folder holds, `rows` opens some partitions, and `increment` decides what is
written, kept and removed. The write job does the writing.
"""
