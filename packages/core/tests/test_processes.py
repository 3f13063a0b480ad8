import os
import subprocess
import sys

import pytest

from noxship_core import UserError
from noxship_core.processes import Log, child, inherited


def test_a_childs_children_end_with_it():
    reader, writer = os.pipe()
    with child(["sh", "-c", "sleep 600 & echo started; wait"], stdout=writer):
        os.close(writer)
        assert os.read(reader, 100) == b"started\n"
    assert os.read(reader, 100) == b""  # Nobody holds the pipe any more.


def test_a_time_limit(tmp_path):
    with pytest.raises(subprocess.TimeoutExpired):
        Log(tmp_path / "log").run(["sleep", "600"], timeout=0.05)


def test_a_missing_program(tmp_path):
    with pytest.raises(UserError, match="no-such-program: cannot be started"):
        Log(tmp_path / "log").run(["no-such-program"])


def test_an_error_quotes_the_log_without_credentials(tmp_path):
    log = Log(tmp_path / "log")
    log.run([sys.executable, "-c", "import sys; print('at', sys.argv[1])", "https://me:hunter2@example.org"])
    said = str(log.error("here", "it broke", "Mend it."))
    assert f"at https://***@example.org\nFull log: {log.path}" in said
    assert "hunter2" not in said


def test_a_hooks_and_a_sessions_variables_are_dropped(monkeypatch):
    for name in ("GIT_INDEX_FILE", "NOXSESSION", "NOX_CURRENT_SESSION", "GIT_SSH_COMMAND"):
        monkeypatch.setenv(name, "x")
    assert [name for name, value in inherited().items() if value == "x"] == ["GIT_SSH_COMMAND"]
