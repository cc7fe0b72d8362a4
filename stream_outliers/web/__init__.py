"""What the product shows: metrics, health, the live page, and the report of a scan."""
