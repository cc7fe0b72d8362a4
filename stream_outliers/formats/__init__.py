"""Bytes to records, one module a format; events to bytes."""
