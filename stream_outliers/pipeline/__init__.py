"""Formats, features, models and episodes as one deterministic state machine: no I/O, no wall clock."""
