"""JSON Lines: one object on each line, whose keys are the columns."""
