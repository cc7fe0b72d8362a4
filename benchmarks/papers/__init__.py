"""Reproduces the two papers' experiments: `python -m benchmarks.papers`."""
