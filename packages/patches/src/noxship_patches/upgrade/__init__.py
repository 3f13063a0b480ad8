"""`patch-upgrade`."""
