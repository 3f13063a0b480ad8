"""Versions, the release commit, the tag and the push."""
