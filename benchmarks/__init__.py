"""Outlast beside other engines, on the same work and the same disk. Run `make bench`."""
