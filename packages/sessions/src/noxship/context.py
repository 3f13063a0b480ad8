"""What a session is, and what it is given."""

import signal
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from noxship import kinds, own_sessions
from noxship.console import Console
from noxship_core import Project, Run, UserError
from noxship_core.errors import redact
from noxship_core.files import write_atomic
from noxship_core.processes import Log
from noxship_engine.gate import Gate
from noxship_engine.outcomes import Outcome
from noxship_engine.plan import Plan
from noxship_engine.runner import Runner


class Failed(Exception):
    """The session has failed, and has already said why."""


class Context:
    def __init__(self, project: Project, own: Sequence[own_sessions.SessionStep] = ()) -> None:
        project.kinds = own_sessions.among(kinds.KINDS, own)
        project.provide = lambda steps: self.job("provide", steps).needs
        self.project, self._own = project, own
        self.plan = Plan.of(project)
        self.console = Console(project)

    def afresh(self) -> "Context":
        """The same checkout, with its configuration read again."""
        return Context(self.project.afresh(), self._own)

    def gate(self) -> Gate:
        return Gate(self.project, self.plan)

    def perform(self, names: Collection[str], **options: Any) -> list[Outcome]:
        """Bring steps up to date, with `Runner`'s options, whatever their verdicts."""
        return Runner(self.project, self.plan, self.console, names, **options).run()

    def report(self, outcomes: Sequence[Outcome]) -> None:
        """Show findings and the table. Raises Failed, after the command to type next, if a step failed."""
        self.console.outcomes(outcomes)
        if stuck := [outcome for outcome in outcomes if outcome.verdict in ("failed", "not run")]:
            first = next((outcome for outcome in stuck if outcome.verdict == "failed"), stuck[0])
            self.console.next(self.project.command(first.next_session))
            raise Failed

    def job(self, name: str, needs: Collection[str] = ()) -> Run:
        """A folder, a log and up-to-date needs, for work that is no step. Quiet while all is well."""
        outcomes = self.perform(needs)
        if any(outcome.verdict != "passed" for outcome in outcomes):
            self.report(outcomes)
        folder = self.project.state / "steps" / name
        folder.mkdir(parents=True, exist_ok=True)
        log = Log(self.project.log_file(name), lambda text: self.console.working(name, text))
        return Run(self.project, folder, log, {o.step.name: o.receipt for o in outcomes if o.receipt})

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a user's error or a bug into a message and Failed, and SIGTERM into an interrupt."""
        handlers = {n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGTERM, signal.SIGHUP)}
        if handlers[signal.SIGHUP] == signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        try:
            yield
        except (UserError, OSError) as error:
            self.console.error(UserError.of(error))
            raise Failed from None
        except Failed:
            raise
        except Exception as error:
            write_atomic(log := self.project.log_file("crash"), redact(traceback.format_exc()))
            print(
                redact(f"\nThis is a bug in noxship: {error!r}\nPlease report it with {log}"), file=sys.stderr
            )
            raise Failed from None
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


class Session(Struct, frozen=True):
    name: str
    description: str
    run: Callable[[Context, Namespace], None]
    """Fails by raising UserError or Failed."""
    options: Callable[[ArgumentParser], object] = lambda parser: None
    """Declares what may follow `--`."""
    passes_on: bool = False
    """Whether other arguments are collected as `rest`, in place of being refused."""
    default: bool = False
    """Whether bare `nox` runs it."""
    optional: bool = False
    """Whether it gives way to a session of the user's that has its name."""
