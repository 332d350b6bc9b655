"""Races Ferrule against other engines: `python -m benchmarks --help`."""
