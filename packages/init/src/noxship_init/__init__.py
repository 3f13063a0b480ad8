"""`noxship init`: reads a repository, and proposes its noxfile.py and its `[tool.noxship]`."""
