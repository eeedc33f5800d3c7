"""The loop of rounds and callbacks, for one model or for one in each fold."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from lightgbm.callback import CallbackEnv, EarlyStopException

from . import _checks
from ._compat import Result


@dataclasses.dataclass
class Progress:
    """How far a training has got."""

    history: list[list[Result]] = dataclasses.field(default_factory=list)  # by round
    stop: tuple[int, list[Result]] | None = None  # the best round and its results, if it stopped
    params: _checks.Params = dataclasses.field(default_factory=dict)  # set in callbacks' env.params


class Rounds:
    """Calls callbacks as LightGBM does."""

    def __init__(
        self, model: Any, params: _checks.Params, callbacks: list[Any], first: int, count: int
    ) -> None:
        self._model, self._params = model, dict(params)
        self._first, self._end = first, first + count
        self._before = [c for c in callbacks if getattr(c, "before_iteration", False)]
        self._after = [c for c in callbacks if c not in self._before]
        self._begins: dict[Any, int] = {}  # of those that have seen rounds before the first

    def _call(self, callbacks: list[Any], number: int, results: list[Result] | None) -> None:
        for callback in callbacks:
            begin = self._begins.get(callback, self._first)
            callback(CallbackEnv(self._model, self._params, number, begin, self._end, results))

    def run(
        self,
        step: Callable[[], list[Result]],
        progress: Progress,
        earlier: Iterable[list[Result]] = (),
        completed: Callable[[], None] = lambda: None,
    ) -> None:
        """Trains the rounds that are left.

        Early stopping first learns of any rounds before the first. It and `record_evaluation` then
        learn of those that the progress has already. `completed` is called after each round that
        no callback has stopped.
        """
        given = dict(self._params)
        self._params |= progress.params
        stopping = list(filter(_checks.stops_early, self._after))
        recording = [c for c in self._after if c in stopping or hasattr(c, "eval_result")]
        try:
            for number, results in enumerate(earlier if stopping else ()):
                self._begins = dict.fromkeys(stopping, 0)
                self._call(stopping, number, results)
            for number, results in enumerate(progress.history, self._first):
                self._call(recording, number, list(results))
            for number in range(self._first + len(progress.history), self._end):
                if progress.stop:
                    return
                self._call(self._before, number, None)
                results = step()
                try:
                    self._call(self._after, number, results)
                except EarlyStopException:
                    progress.history.append(results)
                    raise
                progress.history.append(results)
                progress.params = {n: v for n, v in self._params.items() if v is not given.get(n)}
                completed()
        except EarlyStopException as stop:
            progress.stop = stop.best_iteration + 1, stop.best_score
