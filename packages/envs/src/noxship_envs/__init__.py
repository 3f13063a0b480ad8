"""Locked conda and Python environments, and their audit."""
