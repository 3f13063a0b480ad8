"""`run`: a command inside an environment, or the script that enters it."""

import os
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import redirect_stdout

import noxship_envs
from noxship.context import Context, Session
from noxship_core import UserError, bytecode
from noxship_core.snapshot import Snapshot


def run(context: Context, options: Namespace) -> None:
    step = context.plan.named("env", options.name, place=context.project.command("run"))
    with redirect_stdout(sys.stderr):  # stdout is the command's alone.
        environment = context.job("run", [step]).environment(options.name)
    if not options.command:
        print(noxship_envs.activation_script(context.project, options.name).read_text("utf-8"), end="")
        return
    bytecode.remove_stale(context.project.root, Snapshot(context.project).paths)
    try:
        # The command takes nox's place, and so has the terminal, the signals and the exit status.
        os.execvpe(options.command[0], options.command, environment.environ())
    except OSError as error:
        cause = f"cannot be started in `{options.name}`: {error.strerror}"
        raise UserError(
            options.command[0], cause, "Add it to the declaration, or correct the name."
        ) from None


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="ENV", help="the environment, which is built first if need be")
    parser.add_argument(
        "command", nargs=REMAINDER, metavar="COMMAND", help="with none, print the activation script"
    )


SESSIONS = [Session("run", "Run a command in an environment, or print its activation script", run, _options)]
