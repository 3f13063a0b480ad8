"""The ways in which a check gets weaker."""
