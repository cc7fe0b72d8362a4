"""Each interface timed beside its peer, in the same run."""
