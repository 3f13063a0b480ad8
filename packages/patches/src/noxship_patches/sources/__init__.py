"""Where an upstream comes from: its lock, its download and the cache."""
