"""Kafka: the client drivers, the worker loop and its checkpoints."""
