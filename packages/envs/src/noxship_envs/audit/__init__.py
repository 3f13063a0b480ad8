"""Checking an environment that has been built."""
