import json
import subprocess
import sys
from pathlib import Path

import pytest

# These check the backend's name, or the words of Gloo's errors.
ABOUT_GLOO = ("test_get_backend", "test_ddp_logging_data_cpu", "test_monitored_barrier")


@pytest.mark.timeout(900)
def test_torchs_own_tests_pass_wherever_gloo_passes_them():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("torchs_own.py")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout.splitlines()[-1])
    outcomes = {
        name: o for name, o in outcomes.items() if not any(word in name for word in ABOUT_GLOO)
    }
    assert {name: o for name, o in outcomes.items() if o.startswith("failed")} == {}
    assert list(outcomes.values()).count("passed") >= 80
