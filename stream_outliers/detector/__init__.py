"""Vectors to verdicts: the streaming model."""
