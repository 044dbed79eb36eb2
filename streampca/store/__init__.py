"""The files that streampca stores: models, moments, checkpoints and state folders."""
