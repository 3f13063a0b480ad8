"""Reads shell scripts as a shell would run them, and runs nothing."""
