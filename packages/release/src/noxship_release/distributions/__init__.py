"""Builds a release's distributions, and proves that they are the code that was tested."""

from noxship_release.distributions.builder import Builder, Built
from noxship_release.distributions.tested import Tested

__all__ = ["Builder", "Built", "Tested"]
