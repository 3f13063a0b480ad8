"""A release runner for ML frameworks that carry patches. In a noxfile: `noxship.register()`."""

from noxship.own_sessions import SessionStep
from noxship.registration import environment, register

__all__ = ["SessionStep", "environment", "register"]
