"""What a user asks for: accumulate, fit, project, update, compare."""
