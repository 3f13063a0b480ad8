"""One module for each table of `[tool.noxship]` that `init` proposes."""
