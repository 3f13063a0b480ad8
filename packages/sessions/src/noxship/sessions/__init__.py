"""The sessions, in the order that `nox -l` lists them. Each module is the command line of one subject."""

from noxship.context import Session
from noxship.plan import Plan
from noxship.sessions import status, steps


def of(plan: Plan) -> list[Session]:
    return [
        *steps.KIND_SESSIONS,
        *status.SESSIONS,
        *steps.step_sessions(plan),
    ]
