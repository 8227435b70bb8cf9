"""Readers and partitioners."""
