"""Agents whose conversations survive crashes."""
