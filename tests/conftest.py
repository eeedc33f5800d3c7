import signal

import hypothesis
import pytest

# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# The ways in which a group can be wired. All must give the same bits, and fail alike.
MODES = {
    "shm": {},
    "tcp": {"transport": "tcp"},
    "ring": {"transport": "tcp", "algorithm": "ring"},
}


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped: {report.longrepr}"
    return report
