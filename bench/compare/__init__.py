"""Measures snugfit beside its peers; `make bench` runs it."""
