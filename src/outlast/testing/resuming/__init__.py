"""Long tests that resume where they failed."""
