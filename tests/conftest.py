"""Fixtures that all tests share."""

import signal

import pytest

from soccer import errors, trust_store
from soccer.cli import run

# A shell's background job ignores SIGINT, and subprocesses that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def new_user(tmp_path_factory, monkeypatch):
    """Start each test with no warnings recorded and an empty trust store."""
    for variable in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(tmp_path_factory.mktemp("user-data")))
    for state in (errors._warning_keys, trust_store._granted, trust_store.preset_keepers):
        state.clear()


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty temporary directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys, working_directory):
    """Return a function that runs the CLI in this process and returns (status, stdout, stderr)."""

    def run_command(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_command
