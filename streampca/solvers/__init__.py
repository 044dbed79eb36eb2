"""The ways from a Source to a model, and the choice among them."""
