"""From a summary to a model, and what a model says about rows."""
