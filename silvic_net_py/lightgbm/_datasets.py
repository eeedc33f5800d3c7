"""Turns the ranks' shards into the Datasets that `lightgbm.train` gets."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np

from .._errors import UsageError
from .._group.collectives import TcpCollective
from . import _bins, _checks, _deal
from ._shard import Fields, Shard, agree_on_columns, check_categories

# What training changes in a Dataset, and must not leave for the next time.
_RESTORED = (
    "params",
    "init_score",
    "feature_name",
    "categorical_feature",
    "reference",
    "_predictor",
    "_params_back_up",
)


class Datasets:
    """A training set and its validation sets. Making one raises the same UsageError on all ranks.

    The user's own Dataset objects get the bins, since a custom metric or objective may know them.
    """

    def __init__(
        self,
        group: TcpCollective,
        shards: list[Shard],
        params: _checks.Params,
        init_model: lightgbm.Booster | None,
    ) -> None:
        self._group, self._shards, self._init_model = group, shards, init_model
        by_shard = list(
            zip(*group.allgather_object([shard.survey() for shard in shards]), strict=True)
        )
        for shard, surveys in zip(shards, by_shard, strict=True):
            if not 0 < (rows := sum(survey.rows for survey in surveys)) < 2**31:
                raise UsageError(
                    f"{shard.name} has {rows} rows on all ranks together, "
                    "and LightGBM takes 1 to 2^31 - 1"
                )
        train, self._surveys = shards[0], list(by_shard[0])
        self.columns = agree_on_columns(train.dataset, self._surveys, init_model)
        for shard, surveys in zip(shards, by_shard, strict=True):
            if (count := next(s.columns for s in surveys if s.rows)) != self.columns.count:
                raise UsageError(
                    f"{shard.name} has {count} columns, and train_set {self.columns.count}"
                )
            check_categories(self.columns, shard.name, list(surveys))
        self._params = _checks.by_main_name(train.dataset.params or {}) | params
        self._params["objective"] = _checks.objective(params)  # in place of a function
        if self.columns.categorical:
            self._params.pop("categorical_feature", None)
            self._params["categorical_column"] = self.columns.categorical
        self._deal = None
        if _deal.is_needed(group, train.fields, self._surveys, params):
            self._deal = _deal.Deal(group, self._with_scores(train), self._surveys, params)
        self.train: Any = lightgbm.Dataset(None) if self._deal else train.dataset

    def _with_scores(self, shard: Shard) -> Fields:
        """A shard's fields, with the predictions of the model to go on from."""
        if self._init_model is None or not shard.table.rows:
            return shard.fields
        options = _checks.for_predict(self._params)
        scores = [
            self._init_model.predict(chunk, num_iteration=-1, raw_score=True, **options)
            for _, chunk in shard.table.chunks(self.columns.categories)
        ]
        return dataclasses.replace(
            shard.fields, init_score=np.concatenate(scores).reshape(shard.table.rows, -1)
        )

    @contextlib.contextmanager
    def built(self, measured: list[Shard]) -> Iterator[dict[Shard, Any]]:
        """Bins the training set, and yields a Dataset for each shard that has metrics."""
        saved = [
            (s.dataset, {name: getattr(s.dataset, name) for name in _RESTORED})
            for s in self._shards
        ]
        try:
            yield self._build(measured)
        finally:
            vars(self.train).pop("construct", None)
            for dataset, attributes in saved:
                vars(dataset).update(attributes)
            for shard in self._shards if self._init_model else ():
                if shard.dataset._handle is not None:  # which holds the model's scores
                    own = shard.fields.init_score
                    shard.dataset.set_field("init_score", None if own is None else own.ravel("F"))

    def _build(self, measured: list[Shard]) -> dict[Shard, Any]:
        train, categories = self._shards[0], self.columns.categories
        fields = self._deal.fields if self._deal else self._with_scores(train)
        builder = _bins.from_all_ranks(
            self._group,
            self.train,
            len(fields.label),
            train.table,
            self._surveys,
            self.columns,
            self._params,
        )
        if self._deal:
            self._deal.push(builder, train.table, categories)
        for first, chunk in () if self._deal else train.table.chunks(categories):
            builder.push(first, chunk)
        builder.finish()
        datasets = {
            shard: self.train if shard.dataset is self.train else self._build_valid(shard)
            for shard in dict.fromkeys(measured)
        }
        self._complete(self.train, fields)
        train.dataset._has_non_default_feature_names = self.columns.names is not None

        # lightgbm.train would bin a constructed Dataset anew for some parameters, and needs its
        # rows for init_model. So the Datasets look untouched until it asks for the first.
        handles = {dataset: dataset._handle for dataset in (self.train, *datasets.values())}

        def construct() -> Any:
            for dataset, handle in handles.items():
                dataset._handle = handle
            return self.train

        for dataset in handles:
            dataset._handle = None
        self.train.construct = construct
        return datasets

    def _build_valid(self, shard: Shard) -> Any:
        """LightGBM cannot hold a shard with no rows, so a row that counts for nothing stands in."""
        rows = shard.table.rows
        dataset = shard.dataset if rows else lightgbm.Dataset(None)
        builder = _bins.like(dataset, self.train, max(rows, 1))
        for first, chunk in shard.table.chunks(self.columns.categories):
            builder.push(first, chunk)
        builder.finish()
        self._complete(
            dataset,
            self._with_scores(shard)
            if rows
            else Fields(np.ones(1, np.float32), group=np.ones(1, np.int32)),
        )
        if shard.fields.weight is not None and not shard.fields.weight.any():
            dataset.set_field("weight", None)  # Some metrics refuse it. It counts for nothing.
        dataset.reference = self.train
        return dataset

    def _complete(self, dataset: Any, fields: Fields) -> None:
        columns = self.columns
        dataset.params, dataset.categorical_feature, dataset.feature_name = (
            dict(self._params),
            "auto",
            "auto",
        )
        dataset.pandas_categorical = (
            list(columns.categories.values()) if columns.categories or columns.from_pandas else None
        )
        for name, values in vars(fields).items():
            if values is not None:
                getattr(dataset, f"set_{name}")(values.ravel("F"))
        dataset.set_feature_name(columns.names or "auto")
