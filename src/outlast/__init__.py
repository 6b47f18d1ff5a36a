"""Durable execution for Python that you can prove correct."""
