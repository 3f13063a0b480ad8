"""Pins that must agree, and checks that got weaker."""
