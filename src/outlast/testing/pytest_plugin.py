"""The `outlast_engine` fixture."""
