"""The admission backend on Redis."""
