"""Tables. Every format becomes Arrow batches, and one Selection turns those into blocks."""
