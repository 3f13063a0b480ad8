"""pytest suites and lint."""

from functools import partial

from noxship_core import Project, Result, Run, Step
from noxship_testing import lint, suites
from noxship_testing.suites import Suite, strays

__all__ = ["steps", "strays"]


def steps(project: Project) -> list[Step]:
    tests = [suite.step(project, partial(_test, suite)) for suite in suites.of(project)]
    return [*lint.steps(project), *(tests or [suites.NO_SUITE])]


def _test(suite: Suite, run: Run) -> Result:
    from noxship_testing.execution import run_suite

    return run_suite(suite, run)
