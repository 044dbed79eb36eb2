"""What a model can say about each row beside its scores. See `registry` to add a statistic."""
