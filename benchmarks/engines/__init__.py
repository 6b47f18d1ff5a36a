"""One adapter for each engine. Each is imported only in its own environment."""
