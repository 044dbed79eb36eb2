"""Arrow IPC files and streams. Feather is the former, and Hugging Face writes the latter."""
