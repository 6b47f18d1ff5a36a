"""Adapters for models."""
