"""A pytest plugin that writes down each event at once, so that the record outlives the process.

It runs in the user's environment, on any Python and pytest, and so imports nothing of noxship's.
"""

from __future__ import annotations

import faulthandler
import os
import signal
from collections.abc import Generator
from json import dumps  # Bound now, as is `write`: a test may replace them with mocks.
from os import write
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--noxship-journal", help="the file that noxship reads the tests' outcomes from")


def pytest_configure(config: pytest.Config) -> None:
    if path := config.getoption("--noxship-journal"):
        config.pluginmanager.register(Journal(path, is_worker=hasattr(config, "workerinput")))


class Journal:
    """pytest-xdist's workers add to the same file, but leave the reports to their controller."""

    def __init__(self, path: str, is_worker: bool) -> None:
        self._file, self._is_worker, self._found = _appending(path), is_worker, 0
        # This is how noxship ends a run that is out of time.
        faulthandler.register(signal.SIGTERM, _appending(f"{path}.stack"), all_threads=False, chain=True)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._write("collecting", id=collector.nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._report(report, "collect")

    def pytest_itemcollected(self) -> None:
        self._found += 1

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        ids = [_text(item.nodeid) for item in session.items]
        self._write("collected", ids=ids, deselected=max(0, self._found - len(ids)))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not self._is_worker:
            self._write("started", id=nodeid)

    # Plugins that retry a test keep its failures out of the log, but not out of these two hooks.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        raised = (yield).excinfo
        if raised and isinstance(raised[1], Exception):
            self._write("faltered", id=item.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        made = yield
        if not made.excinfo and made.get_result().failed:
            self._write("faltered", id=item.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_worker:
            return
        if report.outcome not in ("passed", "failed", "skipped"):
            self._write("faltered", id=report.nodeid)
        elif report.when == "call" or not report.passed:
            self._report(report, report.when)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if not self._is_worker:
            self._write("finished", id=nodeid)

    def _report(self, report: Any, when: str) -> None:
        broke = report.failed and when != "call"
        said, (file, line, _) = report.longrepr, getattr(report, "location", None) or ("", 0, "")
        if isinstance(said, tuple):  # A skip's file, line and reason.
            message = detail = said[2].replace("Skipped: ", "", 1)
        else:
            crash = getattr(getattr(said, "reprcrash", None), "message", "")
            message, detail = getattr(report, "wasxfail", crash), str(said or "")
        self._write(
            "report",
            id=report.nodeid,
            outcome="error" if broke else report.outcome,
            line=(line or 0) + 1 if report.nodeid.startswith(f"{file}::") else 1,
            message=message[:1000],
            detail="\n".join(text[:1000] for text in detail.splitlines()[-100:]),
        )

    def _write(self, event: str, **fields: object) -> None:
        fields = {name: _text(value) if isinstance(value, str) else value for name, value in fields.items()}
        write(self._file, f"{dumps({'event': event, **fields})}\n".encode())


def _appending(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)


def _text(text: str) -> str:
    """Without the surrogates that stand for a file name's stray bytes, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()
