"""The steps that judge a series."""
