"""Uploads a pushed release, or runs commands for it. Each target is done once."""
