"""What every input becomes: a Source of blocks, with its schema and provenance."""
