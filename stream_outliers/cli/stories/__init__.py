"""What `demo` can stream."""
