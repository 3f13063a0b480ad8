"""Plans steps, runs those that are stale, and judges their receipts. It knows no kind of step by name."""
