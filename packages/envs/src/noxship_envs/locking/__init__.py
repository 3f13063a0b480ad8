"""Writing locks, and telling when they are stale."""
