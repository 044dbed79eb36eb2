"""A compiled loop for large text files whose lines all have one layout.

It is a shortcut and no parser: it knows no errors, and declines any piece that holds more than
plain numbers, gaps and text to pass over. Arrow then reads that piece, to the same bits.
"""
