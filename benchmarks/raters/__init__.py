"""The rater model's figures: `python -m benchmarks.raters.{injected,spammers,calm} DATA` and `.scale`."""
