"""CSV and its kin. `sniff` finds a file's Dialect, and a Piece of its bytes is parsed by that."""
