"""Detection and explanation on real, labelled data."""
