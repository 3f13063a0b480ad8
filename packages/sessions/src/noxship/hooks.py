"""`patches` and `guard` as pre-commit hooks: `python -m noxship.hooks KIND`.

`lint` and the release commit run the hooks while they hold locks. So a hook takes none, and to be safe
without, it works in a folder of its own and leaves no receipt.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from noxship.context import Context, Failed
from noxship_core import Finding, Project, Run, UserError
from noxship_core.errors import printable
from noxship_core.findings import blocking
from noxship_core.processes import Log


def check(context: Context, kind: str) -> list[Finding]:
    findings = []
    for name in context.plan.of_kind(kind):
        with TemporaryDirectory(prefix="noxship-") as folder:
            run = Run(context.project, Path(folder), Log(context.project.log_file(f"hook-{name}")))
            findings += context.plan.here(name).action(run).findings
    return blocking(findings, context.project.waivers)


def main() -> int | str:
    parser = ArgumentParser("python -m noxship.hooks")
    parser.add_argument("kind", choices=("patches", "guard"))
    kind = parser.parse_args().kind
    try:
        context = Context(Project(Path.cwd()))
        with context.explained():
            findings = check(context, kind)
    except UserError as error:
        return printable(f"error: {error}")
    except Failed:
        return 1
    context.console.findings(findings)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
