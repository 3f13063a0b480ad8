"""pytest suites and lint."""

from collections.abc import Sequence
from functools import partial

from noxship_core import Project, Result, Run, Step, UserError
from noxship_core.kinds import StepKind
from noxship_testing import lint, suites
from noxship_testing.suites import Suite, strays

__all__ = ["LINT", "TEST", "steps", "strays"]


def steps(project: Project) -> list[Step]:
    return [*LINT.steps(project), *TEST.steps(project)]


def _suite_steps(project: Project) -> list[Step]:
    named: dict[str, Suite] = {}
    for suite in (each for whole in suites.of(project) for each in whole.on_each_python()):
        if (other := named.setdefault(suite.step_name, suite)) is not suite:
            cause = f"{other.name} and {suite.name} both make the step {suite.step_name}"
            raise UserError(project.place("test"), cause, "Rename one of them.")
    return [suite.step(project, partial(_test, suite)) for suite in named.values()] or [suites.NO_SUITE]


def _test(suite: Suite, run: Run) -> Result:
    from noxship_testing.execution import run_suite

    return run_suite(suite, run)


def _require_a_test(project: Project, arguments: Sequence[str], results: Sequence[Result]) -> None:
    if not any(result.counts.get("passed") for result in results):
        fix = f"Check the arguments for pytest. What it printed is in {project.log_file('test-*')}."
        raise UserError(" ".join(arguments), "no test ran in any suite", fix)


LINT = StepKind(
    name="lint",
    description="Run the repository's pre-commit hooks",
    steps=lint.steps,
    tables=("lint",),
    default=True,
    hook_variables=lint.hook_variables,
    demands=lint.demands,
)

TEST = StepKind(
    name="test",
    description="Run the CPU test suites; further arguments go to pytest",
    steps=_suite_steps,
    tables=("test",),
    passes_on=True,
    check_narrowed=_require_a_test,
    preflight=strays,
    default=True,
    demands=lambda project: [s.demand(project) for s in suites.of(project) if s.config.release],
)
