"""Comparing one case with its baseline."""
