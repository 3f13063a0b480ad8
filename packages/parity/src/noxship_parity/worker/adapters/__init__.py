"""One adapter for each way in which a framework spreads a model over the ranks. See `protocol`."""
