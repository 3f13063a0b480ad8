"""The workflows that `init --ci` writes."""
