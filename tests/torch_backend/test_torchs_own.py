import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

# Where we cannot take Gloo's name, these fail for that alone.
ABOUT_GLOO = ("test_get_backend", "test_monitored_barrier") if torch.__version__ < (2, 15) else ()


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
