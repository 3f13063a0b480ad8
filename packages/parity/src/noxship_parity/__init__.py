"""The same training step under every parallel layout."""
