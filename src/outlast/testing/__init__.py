"""Test workflows on the production engine, under virtual time."""
