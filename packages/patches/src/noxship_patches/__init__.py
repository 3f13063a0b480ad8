"""Upstreams and their patch series."""
