"""The `resumable` fixture."""
