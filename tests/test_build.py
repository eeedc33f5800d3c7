import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("variables", "text"),
    [({"PATH": ""}, "needs Go"), ({"CC": "no-such-cc"}, "needs a C compiler")],
)
def test_a_missing_tool_gets_a_plain_message(variables, text):
    command = [sys.executable, ROOT / "pybind" / "extension.py"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 1
    assert text in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_an_unsupported_system_fails_to_compile_with_a_clear_message():
    command = [shutil.which("go"), "build", "./engine/internal/link"]
    env = os.environ | {"GOOS": "windows"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode != 0
    assert "builds_only_for_Linux_and_macOS" in done.stderr.splitlines()[1]


@pytest.mark.parametrize(
    ("variable", "value", "text"),
    [("Py_GIL_DISABLED", 1, "free-threaded"), ("HOST_GNU_TYPE", "x86_64-pc-linux-musl", "musl")],
)
def test_a_python_that_cannot_load_the_engine_gets_a_plain_message(
    variable, value, text, monkeypatch
):
    monkeypatch.setitem(sysconfig.get_config_vars(), variable, value)
    with pytest.raises(SystemExit, match=text):
        runpy.run_path(str(ROOT / "pybind" / "extension.py"))["check_tools"]()
