"""The meeting with nox: every session of ours is registered and entered here."""

import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from noxship import sessions
from noxship.context import Context, Failed, Session
from noxship.own_sessions import SessionStep
from noxship_core import Environment, Project, UserError, observation
from noxship_core.errors import printable
from noxship_core.processes import end_with_parent

if TYPE_CHECKING:
    import nox

_registered: list[Context] = []


def register(*, prefix: str = "", steps: Sequence[SessionStep] = ()) -> None:
    """Add noxship's sessions to the noxfile that calls this.

    `prefix` goes before each of their names. `steps` makes the noxfile's own sessions part of a release.
    """
    import nox.registry

    try:
        with observation.paused():
            context = Context(Project(Path.cwd(), prefix), steps)
    except UserError as error:
        sys.exit(printable(f"error: {error}"))
    _registered[:] = [context]
    ours = {prefix + session.name: session for session in sessions.of(context.plan)}
    for name, session in ours.items():
        if name not in nox.registry.get():
            _add(name, session, context)
        elif not session.optional:
            _refuse_clash(name)
    _watch_for_clashes(ours)


@contextmanager
def environment(name: str = "default") -> Iterator[Environment]:
    """Within a session of your own, build the named environment and have `session.run` use it."""
    from nox.command import CommandFailed

    if not _registered:
        sys.exit("error: noxfile.py: noxship.environment() needs noxship.register().\nCall that first.")
    context = _registered[0]
    try:
        with context.explained(), observation.paused():
            step = context.plan.named("env", name, place="noxfile.py")
            borrowed = context.job("environment", [step]).environment(name)
    except Failed:
        raise CommandFailed(f"the environment {name} is not ready") from None
    outer = dict(os.environ)
    _set_variables(borrowed.environ())
    try:
        yield borrowed
    finally:
        _set_variables(outer)


def parser_of(session: Session, project: Project) -> ArgumentParser:
    class Parser(ArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise UserError(project.command(session.name), message, f"See `{self.prog} --help`.")

    parser = Parser(
        f"{project.command(session.name)} --", description=session.description, allow_abbrev=False
    )
    session.options(parser)
    return parser


def _add(name: str, session: Session, context: Context) -> None:
    import nox

    def enter(nox_session: "nox.Session") -> None:
        try:
            with context.explained():
                _refuse_install_only(nox_session, context.project)
                if nox_session._runner.global_config.parallel_worker:
                    end_with_parent()  # `nox -j` dies of SIGTERM without a word to its workers.
                session.run(context, _parse(session, context.project, nox_session.posargs))
        except Failed:
            nox_session.error()

    enter.__doc__ = session.description
    nox.session(name=name, venv_backend="none", default=session.default, allow_parallel=True)(enter)


def _parse(session: Session, project: Project, words: list[str]) -> Namespace:
    parser = parser_of(session, project)
    if not session.passes_on:
        return parser.parse_args(words)
    options, rest = parser.parse_known_args(words)
    return Namespace(**vars(options), rest=rest)


def _refuse_install_only(nox_session: "nox.Session", project: Project) -> None:
    """nox would report success for a session that checked nothing."""
    if nox_session._runner.global_config.install_only:
        fix = f"Leave the flag out. `{project.command('env')}` builds the environments alone."
        raise UserError("--install-only", "noxship's sessions cannot install without running", fix)


def _watch_for_clashes(ours: dict[str, Session]) -> None:
    """nox lets a later session replace an earlier one with a mere warning. Make that an error for ours."""
    show = warnings.showwarning

    def intercept(message: Warning | str, *details: object, **more: object) -> None:
        for name, session in ours.items():
            if str(message).startswith(f"The session {name!r} has already been registered"):
                return None if session.optional else _refuse_clash(name)
        return show(message, *details, **more)  # type: ignore[arg-type]

    warnings.filterwarnings("always", "The session .* has already been registered")
    warnings.showwarning = intercept


def _refuse_clash(name: str) -> NoReturn:
    fix = 'Rename yours, or call noxship.register(prefix="ship-").'
    sys.exit(f"error: noxfile.py: the session `{name}` is one of noxship's too\n{fix}")


def _set_variables(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
