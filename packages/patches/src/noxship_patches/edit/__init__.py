"""`patch-edit` and `patch-save`."""
