"""streampca beside its peers and the machine's limit. Run `python -m benchmarks --help`."""
