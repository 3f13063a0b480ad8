"""The sessions, in the order that `nox -l` lists them. Each module is the command line of one subject."""

from noxship.context import Session
from noxship.sessions import clean, coverage, envs, lock, patches, publish, release, status, steps, verify
from noxship_engine.plan import Plan


def of(plan: Plan) -> list[Session]:
    return [
        *release.SESSIONS,
        *verify.SESSIONS,
        *([publish.SESSION] if "publish" in plan.tables else []),
        *steps.kind_sessions(plan),
        *lock.SESSIONS,
        *status.SESSIONS,
        *envs.SESSIONS,
        *clean.SESSIONS,
        *patches.SESSIONS,
        *coverage.SESSIONS,
        *steps.step_sessions(plan),
    ]
