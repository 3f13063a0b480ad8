"""A series applied to a tree, a folder or a wheel."""
