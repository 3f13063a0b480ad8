"""Saying where a fault is: the dimension or switch, and the patch."""
