"""The nightly update of a model from the partitions that changed."""
