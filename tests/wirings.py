"""The ways in which a group can be wired. All must give the same bits, and fail alike."""

import pytest

MODES = {
    "shm": {},
    "tcp": {"transport": "tcp"},
    "ring": {"transport": "tcp", "algorithm": "ring"},
}


def only(*names):
    """Narrows a test's `mode` to some wirings."""
    return pytest.mark.parametrize("mode", [MODES[name] for name in names], ids=names)


def wired(argument, **values):
    """Gives each wiring its own values of an argument, where all pairs would cost too much."""
    cases = [
        pytest.param(value, MODES[name], id=f"{name}-{getattr(value, '__name__', value)}")
        for name in values
        for value in values[name]
    ]
    return pytest.mark.parametrize((argument, "mode"), cases)


def in_turn(argument, values):
    """Tries each value of an argument under one wiring, and takes the wirings in turn."""
    values = list(values)
    return wired(argument, **{name: values[i :: len(MODES)] for i, name in enumerate(MODES)})
