"""The model of a ratings feed: sparse profiles in, suspect accounts and rings out."""
