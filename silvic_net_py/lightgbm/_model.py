"""The models that the user gets: in a callback, and at the end."""

import weakref
from typing import Any, NoReturn, Self

import lightgbm

from .._errors import MismatchError, UsageError
from . import _compat, _custom
from ._compat import Result
from ._shard import Shard
from ._training import Training


def _refuse_refit(*_: object, **__: object) -> NoReturn:
    raise UsageError(
        "refit would fit each rank's model to that rank's rows: call it in one process, with all "
        "the rows, on a copy of the model such as copy.copy(booster)"
    )


def finished(training: Training, rounds: int) -> lightgbm.Booster:
    """A collective. The Booster refuses `refit`, but a copy of it, as on the driver, does not."""
    booster = training.finish(rounds)
    if training.group.world_size > 1:
        own = weakref.proxy(booster)

        def state() -> dict[str, Any]:
            whole = lightgbm.Booster.__getstate__(own)
            return {name: value for name, value in whole.items() if name not in added}

        added = "refit", "__getstate__"
        vars(booster).update(zip(added, (_refuse_refit, state), strict=True))
    return booster


class InTraining(_compat.LazyBooster):
    """What a callback gets. Whatever reads its trees reads them with the true row counts."""

    def __init__(self, training: Training, train_name: str) -> None:
        super().__init__(training.booster.set_train_data_name(train_name))
        self._training, self._train_name = training, train_name
        self._loaded: tuple[int, lightgbm.Booster] | None = None

    def loaded(self) -> lightgbm.Booster:
        """Loads the model, once for each change to it."""
        training = self._training
        if training.is_over:
            return training.booster
        if self._loaded is None or self._loaded[0] != training.version:
            with _compat.unlogged():
                self._loaded = training.version, lightgbm.Booster(model_str=training.text())
        return self._loaded[1]

    def current_iteration(self) -> int:
        """As a Booster's, with no need to load it."""
        return self._training.booster.current_iteration()

    def num_trees(self) -> int:
        """Likewise."""
        return self._training.booster.num_trees()

    def reset_parameter(self, params: dict[str, Any]) -> Self:
        """Changes the training."""
        self._training.reset_parameter(params)
        return self

    def set_leaf_output(self, tree_id: int, leaf_id: int, value: float) -> Self:
        """Changes the model that is being trained."""
        self._training.booster.set_leaf_output(tree_id, leaf_id, value)
        self._training.version += 1
        self._training.was_edited = True
        return self

    def rollback_one_iter(self) -> Self:
        """Takes the last round back."""
        self._training.booster.rollback_one_iter()
        self._training.changed()
        self._training.was_edited = True
        return self

    def eval_train(self, feval: Any = None) -> list[Result]:
        """The metrics of all ranks' training rows."""
        return self._measure({self._train_name: self._training.shard}, feval)

    def eval_valid(self, feval: Any = None) -> list[Result]:
        """The metrics of all ranks' validation rows."""
        measured, train = self._training.measured.items(), self._training.shard
        return self._measure({n: s for n, s in measured if s is not train}, feval)

    def eval(self, data: lightgbm.Dataset, name: str, feval: Any = None) -> list[Result]:
        """The same for one of the training's Datasets."""
        known = {self._train_name: self._training.shard} | self._training.measured
        for own_name, shard in known.items():
            if shard.dataset is data:
                found = self._measure({own_name: shard}, feval)
                return [_compat.result(name, *tuple(result)[1:]) for result in found]
        raise UsageError("eval would measure one rank's rows: pass that Dataset in valid_sets")

    def _measure(self, shards: dict[str, Shard], feval: Any) -> list[Result]:
        """This round's built-in results are known already. Anything else takes every rank."""
        training, fevals = self._training, _custom.listed(feval)
        if fevals or shards.keys() - training.results.keys():
            try:
                training.group.barrier()  # which no call of the training can be taken for
            except MismatchError as error:
                error.add_note("Every rank must ask for a metric that the round has not measured.")
                raise
        return [r for name, shard in shards.items() for r in training.measure(name, shard, fevals)]

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UsageError("a callback cannot do that to a model that the ranks are training")

    update = add_valid = shuffle_models = model_from_string = free_dataset = _refuse
    refit = _refuse_refit
