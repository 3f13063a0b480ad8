"""Versions, the release commit, the tag and the push.

`draft` works a release out as data, `preflight` judges it, `making` turns it into git objects and
distributions with no ref moved, and `landing` puts those in place.
"""
