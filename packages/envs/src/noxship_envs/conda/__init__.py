"""The conda layer, through rattler."""
