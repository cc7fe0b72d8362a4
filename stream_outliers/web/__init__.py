"""What the product serves over HTTP: metrics and health."""
