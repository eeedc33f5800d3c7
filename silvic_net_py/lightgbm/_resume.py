"""Keeps a training's rounds in a named checkpoint, and goes on from those that it finds there."""

import numpy as np

from .._checkpoint import checkpoint, restore
from .._native import log
from . import _checks, _contents, _identity, _journal, _kept, _sampling
from ._compat import Result
from ._gradients import WatchedObjective
from ._journal import Round
from ._request import Request
from ._rounds import Progress
from ._shard import Shard
from ._training import Setup, Training


class Resumable:
    """A training, and its progress so far. Making one is a collective, and so is every method."""

    def __init__(self, setup: Setup, request: Request, measured: dict[str, Shard]) -> None:
        self._group, self._setup = setup.group, setup
        self._request, self._measured = request, measured
        self._name = self._find_name()  # None if no rounds are to be kept
        self._objective: WatchedObjective | None = None
        self._blocks: list[bytes] = []
        self.progress = Progress()
        self.training = self._resumed(self._name) if self._name else self._new_training([])
        self.training.resets.clear()
        self._resets_before = 0  # how many of the training's resets came before this round's trees
        self._rounds_kept = len(self.progress.history)
        self._next_tree_round = self.training.booster.current_iteration()
        self._is_keeping = self._name is not None

    def _find_name(self) -> str | None:
        params, surveys = self._request.params, self._setup.datasets.surveys
        # A round of the other kinds changes earlier trees, or does not build on them.
        is_plain = _checks.word(params, "boosting", "gbdt") in ("gbdt", "gbrt", "goss")
        if not (self._group._checkpoints.is_durable and is_plain):
            return None
        if callable(params.get("objective")) and not all(survey.rows for survey in surveys):
            self._warn("cannot resume, since it has a custom objective and a rank with no rows")
            return None
        try:
            identity = _identity.of_training(self._setup, self._request, self._measured)
        except _contents.Unreadable as error:
            self._warn(f"cannot resume, since its functions cannot be compared: {error}")
            return None
        return _kept.next_name(self._group, identity)

    def _warn(self, text: str) -> None:
        if self._group.rank == 0:
            log.warning("a LightGBM training %s", text)

    def _new_training(self, rounds: list[Round]) -> Training:
        setup, request = self._setup, self._request
        params = request.params | ({"objective": self._objective} if self._objective else {})
        grown = "".join(each.trees for each in rounds)
        has_estimates = any(each.world_size > 1 for each in rounds)
        surveys, measured = setup.datasets.surveys, self._measured
        return Training(setup, params, request.shard, surveys, measured, grown, has_estimates)

    def _resumed(self, name: str) -> Training:
        params, shard = self._request.params, self._request.shard
        if callable(objective := params.get("objective")):
            self._objective = WatchedObjective(objective, self._setup, shard)
        blocks, stop = restore(self._group, ([], None), name)
        _kept.note(self._group, name, sum(map(len, blocks)))
        rounds = _journal.read(blocks)
        is_finished = stop is not None or len(rounds) == self._request.rounds
        if rounds and not is_finished:
            del rounds[min(self._group.allgather_object(_sampling.usable(self._request, rounds))) :]
            if not rounds:
                self._warn("starts over, since LightGBM cannot go on from its trees alone")
        if rounds and self._objective:
            fresh = self._new_training([])  # which constructs the Dataset that the objective reads
            if not self._objective.repeats(rounds, fresh.booster.num_model_per_iteration()):
                self._warn("starts over, since its objective returns other gradients than before")
                return fresh
            del fresh
        training = self._new_training(rounds)
        if not rounds:
            return training
        if is_finished:
            _sampling.repeat_resets(training, rounds)
        else:
            _sampling.catch_up(training, params, rounds)
        self._blocks = _journal.first(blocks, len(rounds))
        self.progress = Progress([each.results for each in rounds], stop, rounds[-1].env_params)
        return training

    def step(self) -> list[Result]:
        """Trains one round, and returns its results."""
        self._resets_before = len(self.training.resets)
        self.training.step()
        return self.training.measure_all()

    def keep(self) -> None:
        """Follows a round and its callbacks."""
        if self._name and self._is_keeping and self._add_round():
            checkpoint(self._group, (self._blocks, None), self._name, grows=False)
        self.training.resets.clear()

    def finish(self) -> None:
        """Follows the last round."""
        if not self._name:
            return
        if self._is_keeping and self._rounds_kept < len(self.progress.history):
            self._add_round()
        if self._is_keeping and self._blocks and self.progress.stop:
            stop = self._group.broadcast_object(self.progress.stop)
            checkpoint(self._group, (self._blocks, stop), self._name, grows=False)
        _kept.note(self._group, self._name, sum(map(len, self._blocks)))

    def _add_round(self) -> bool:
        """Adds rank 0's account of the round, so that the state is the same on all ranks.

        Once a callback has edited trees or fields, no more is added. A resumed training then goes
        on from before the edit, which the callback makes again.
        """
        training, group, entry = self.training, self._group, b""
        digest = self._objective.digest if self._objective else 0
        own = np.array([digest, not training.follows_from_its_trees()], np.uint64)
        gradients, edits = group.allreduce(own).tolist()
        if edits:
            self._is_keeping = False
            return False
        if group.rank == 0:
            resets, split = training.resets, self._resets_before
            entry = Round(
                training.trees_from(self._next_tree_round),
                self.progress.history[-1],
                resets[:split],
                resets[split:],
                self.progress.params,
                gradients,
                group.world_size,
            ).packed()
        _journal.append(self._blocks, group.broadcast_object(entry))
        self._rounds_kept += 1
        self._next_tree_round = training.booster.current_iteration()
        return True
