"""Ctrl-C while the command is still loading."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import runpy, signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            import os, threading
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(120)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
runpy.run_module("soccer", run_name="__main__")
"""


@pytest.mark.skipif(os.name != "posix", reason="Sends signals.")
@pytest.mark.parametrize(
    "module", ["concurrent", "cyclopts", "inspect", "soccer.errors", "pydantic"]
)
def test_ctrl_c_during_an_import_prints_one_line(module):
    command = [sys.executable, "-c", SCRIPT.format(module=module), "settings"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.strip() == "Interrupted. Repeat the command to resume."
    assert done.returncode == 130
