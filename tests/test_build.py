import os
import shutil
import subprocess
import sys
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


def test_an_unsupported_system_fails_to_compile_with_a_clear_message():
    command = [shutil.which("go"), "build", "./engine/internal/link"]
    env = os.environ | {"GOOS": "windows"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode != 0
    assert "builds_only_for_Linux_and_macOS" in done.stderr.splitlines()[1]
