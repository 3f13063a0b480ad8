"""Building an environment from its locks."""
