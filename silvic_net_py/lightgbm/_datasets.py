"""Turns the ranks' shards into LightGBM's Datasets, all with the same bins."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np

from .._errors import UsageError
from .._group.collectives import TcpCollective
from . import _bins, _checks, _compat, _deal
from ._shard import Fields, Shard, Survey, agree_on_columns, check_categories
from ._table import Rows

# What training changes in a Dataset, and must not leave for the next time.
_RESTORED = ("params", "init_score", "feature_name", "categorical_feature", "reference")


def survey(group: TcpCollective, shards: list[Shard]) -> list[list[Survey]]:
    """What the ranks have of each shard. Weights that are all 1 are dropped, as LightGBM does."""
    by_rank = group.allgather_object([shard.survey() for shard in shards])
    by_shard = [list(surveys) for surveys in zip(*by_rank, strict=True)]
    for shard, surveys in zip(shards, by_shard, strict=True):
        if not 0 < (rows := sum(each.rows for each in surveys)) < 2**31:
            raise UsageError(
                f"{shard.name} has {rows} rows on all ranks together, "
                "and LightGBM takes 1 to 2^31 - 1"
            )
        if not any(each.weighs_rows for each in surveys):
            shard.fields.weight = None
    return by_shard


def set_fields(dataset: Any, fields: Fields) -> None:
    """Gives a constructed Dataset its fields."""
    for name, values in vars(fields).items():
        if values is not None:
            dataset.set_field(name, values.ravel("F"))
        setattr(dataset, name, None)  # so that its getter reads the field


def stand_in() -> Fields:
    """LightGBM cannot hold a shard with no rows, so it gets one that counts for nothing."""
    return Fields(np.ones(1, np.float32), group=np.ones(1, np.int32))


class Datasets:
    """Makes Datasets for a training set and its validation sets, or for parts of those.

    The user's own Dataset objects get the bins, since a custom metric or objective may know them.
    A UsageError from here is the same on all ranks.
    """

    def __init__(
        self,
        group: TcpCollective,
        shards: list[Shard],
        params: _checks.Params,
        init_model: lightgbm.Booster | None,
    ) -> None:
        self._group, self._shards, self._init_model = group, shards, init_model
        by_shard, train = survey(group, shards), shards[0]
        self.surveys = by_shard[0]
        self.columns = agree_on_columns(train.dataset, self.surveys, init_model)
        for shard, surveys in zip(shards, by_shard, strict=True):
            if (count := next(s.columns for s in surveys if s.rows)) != self.columns.count:
                raise UsageError(
                    f"{shard.name} has {count} columns, and train_set {self.columns.count}"
                )
            check_categories(self.columns, shard.name, surveys)
        if init_model and (count := init_model.num_feature()) != self.columns.count:
            raise UsageError(f"init_model has {count} features, and train_set {self.columns.count}")
        self._params = params | {"objective": _checks.objective(params)}  # in place of a function
        if self.columns.categorical:
            self._params.pop("categorical_feature", None)
            self._params["categorical_column"] = self.columns.categorical
        self._empty: Any = None  # a Dataset with the bins, and no fields

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Leaves the user's Datasets fit for another training."""
        saved = [{name: getattr(s.dataset, name) for name in _RESTORED} for s in self._shards]
        try:
            yield
        finally:
            for shard, attributes in zip(self._shards, saved, strict=True):
                if _compat.handle(shard.dataset) is not None and shard.table.rows:
                    shard.dataset.set_field("init_score", None)
                    set_fields(shard.dataset, shard.fields)
                    attributes |= {n: v for n, v in vars(shard.fields).items() if n != "init_score"}
                vars(shard.dataset).update(attributes)
            _compat.note_feature_names(self._shards[0].dataset, self.columns.names is not None)

    def rows(self, shard: Shard, *, keep: bool = False) -> Rows:
        """A shard's features."""
        return Rows(shard.table, self.columns.categories, keep=keep)

    def with_scores(self, shard: Shard) -> Fields:
        """A shard's fields, with the predictions of the model to go on from."""
        if self._init_model is None or not shard.table.rows:
            return shard.fields
        options = _checks.for_predict(self._params)
        scores = [
            self._init_model.predict(chunk, num_iteration=-1, raw_score=True, **options)
            for _, chunk in self.rows(shard)
        ]
        return dataclasses.replace(
            shard.fields, init_score=np.concatenate(scores).reshape(shard.table.rows, -1)
        )

    def for_training(self, shard: Shard, fields: Fields, surveys: list[Survey]) -> Any:
        """A collective. It returns the shard's own Dataset, unless the rows must be dealt."""
        deal = None
        if _deal.is_needed(self._group, fields, surveys, self._params):
            deal = _deal.Deal(self._group, fields, surveys, self._params)
            fields = deal.fields
        dataset = lightgbm.Dataset(None) if deal else shard.dataset
        if shard is self._shards[0]:
            builder = self._find_bins(dataset, len(fields.label))
        else:
            if self._empty is None:
                self._find_bins(lightgbm.Dataset(None), 1)
            builder = _bins.like(dataset, self._empty, len(fields.label))
        if deal:
            deal.push(builder, shard.table, self.columns.categories)
        for first, chunk in () if deal else self.rows(shard):
            builder.push(first, chunk)
        builder.finish()
        return self._complete(dataset, fields)

    def _find_bins(self, dataset: Any, rows: int) -> _bins.Builder:
        table = self._shards[0].table
        builder = _bins.from_all_ranks(
            self._group, dataset, rows, table, self.surveys, self.columns, self._params
        )
        self._empty = lightgbm.Dataset(None)
        _bins.like(self._empty, dataset, 1)
        return builder

    def for_metrics(self, shard: Shard, fields: Fields) -> Any:
        """A Dataset of a shard's own rows. It follows the first `for_training`."""
        rows = shard.table.rows
        dataset = shard.dataset if rows else lightgbm.Dataset(None)
        builder = _bins.like(dataset, self._empty, max(rows, 1))
        for first, chunk in self.rows(shard):
            builder.push(first, chunk)
        builder.finish()
        return self._complete(dataset, measurable(fields))

    def _complete(self, dataset: Any, fields: Fields) -> Any:
        columns = self.columns
        dataset.params, dataset.categorical_feature = dict(self._params), "auto"
        dataset.pandas_categorical = (
            list(columns.categories.values()) if columns.categories or columns.from_pandas else None
        )
        set_fields(dataset, fields)
        dataset.feature_name = "auto"
        return dataset.set_feature_name(columns.names or "auto")


def measurable(fields: Fields) -> Fields:
    """Some metrics refuse a shard with no rows or no weight, which counts for nothing anyway."""
    if not len(fields.label):
        return stand_in()
    weighs = fields.weight is None or fields.weight.any()
    return fields if weighs else dataclasses.replace(fields, weight=None)
