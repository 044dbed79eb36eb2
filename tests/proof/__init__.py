"""Long seeded runs. `make proof` does them in full, and the suite a slice of each."""
