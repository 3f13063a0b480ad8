"""Every kind of step. A new one is a StepKind in its own package, and one line here."""

import noxship_checks
import noxship_envs
import noxship_guard
import noxship_parity
import noxship_patches
import noxship_testing
from noxship import own_sessions
from noxship_core.kinds import StepKind

KINDS: tuple[StepKind, ...] = (
    noxship_patches.PATCHES,
    noxship_guard.GUARD,
    noxship_envs.ENV,
    noxship_patches.PROBES,
    noxship_testing.LINT,
    noxship_testing.TEST,
    own_sessions.SESSION,
    noxship_parity.PARALLEL,
    noxship_checks.CHECK,
)
"""Cheapest first. A step needs only steps of earlier kinds, and a lock only their locks."""
