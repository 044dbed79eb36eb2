"""Products of centred rows with a few columns: the work of an iteration, and of sparse scores."""
