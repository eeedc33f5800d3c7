"""The `fit` of LightGBM's scikit-learn estimators, over a group.

The estimator's own `fit` runs, so its arguments and attributes are those of the installed version.
The few functions that it calls on whole data sets are redirected, for this thread alone.
"""

import collections
import contextvars
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

import lightgbm
import numpy as np

from .._buffers import Array
from .._errors import UsageError, summarize
from .._group.collectives import TcpCollective
from .._group.member import collective
from . import _checks, _compat
from ._train import train

_Estimator = TypeVar("_Estimator")

_current: contextvars.ContextVar["_Fit | None"] = contextvars.ContextVar("fit", default=None)


@collective
def fit(
    group: TcpCollective, /, estimator: _Estimator, X: Any, y: Any, **kwargs: Any
) -> _Estimator:
    """Fits one of LightGBM's scikit-learn estimators on all ranks' shards, and returns it.

    `kwargs` are those of the estimator's own `fit`, such as a ranker's `group`.
    """
    model: Any = estimator
    with _checks.agreeing(group) as facts:
        if not isinstance(model, lightgbm.LGBMModel):
            raise UsageError(f"estimator must be one of LightGBM's, not a {type(model).__name__}")
        inspect.signature(model.fit).bind(X, y, **kwargs)
        facts |= {"the estimator": type(model).__name__, "class_weight": model.class_weight}
        facts |= {"eval_class_weight": kwargs.get("eval_class_weight")}
    _redirect()
    this = _Fit(group)
    token = _current.set(this)
    try:
        model.fit(X, y, **kwargs)
    except BaseException as error:
        if not this.reached_training:  # which tells the other ranks by itself
            group.abort(f"its fit raised {summarize(error)}")
        raise
    finally:
        _current.reset(token)
    return estimator


@functools.cache
def _redirect() -> None:
    def redirected(stock: Callable[..., Any], method: str) -> Callable[..., Any]:
        def either(*args: Any, **kwargs: Any) -> Any:
            if (this := _current.get()) is None or this.reached_training:
                return stock(*args, **kwargs)
            return getattr(this, method)(stock, *args, **kwargs)

        return either

    for name, method in _compat.IN_FIT.items():
        setattr(lightgbm.sklearn, name, redirected(getattr(lightgbm.sklearn, name), method))


class _Fit:
    """Stands in for those functions. Each method gets the stock one first."""

    def __init__(self, group: TcpCollective) -> None:
        self._group, self.reached_training = group, False

    def train(self, _: object, *, feature_name: Any = "auto", **kwargs: Any) -> lightgbm.Booster:
        self.reached_training = True
        kwargs["train_set"].set_feature_name(feature_name)
        return train(self._group, **kwargs)

    def label_encoder(self, stock: Any) -> Any:
        """An encoder that learns the classes of all ranks."""

        def learn(y: Any) -> Any:
            classes = self._group.allgather_object(np.unique(np.asarray(y)))
            return stock().fit(np.concatenate([own for own in classes if len(own)]))

        return types.SimpleNamespace(fit=learn)

    def class_weights(self, stock: Any, class_weight: Any, y: Any) -> Array:
        classes, places, counts = np.unique(
            np.asarray(y).ravel(), return_inverse=True, return_counts=True
        )
        own = collections.Counter(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
        totals: collections.Counter[Any] = sum(
            self._group.allgather_object(own), collections.Counter()
        )
        if class_weight == "balanced":
            class_weight = {
                c: totals.total() / (len(totals) * count) for c, count in totals.items()
            }
        weights = dict(zip(totals, stock(class_weight, list(totals)), strict=True))
        return np.array([weights[c] for c in own])[places]

    def check_weights(self, stock: Any, weights: Any, X: Any, **kwargs: Any) -> Any:
        return stock(weights, X, **kwargs) if X.shape[0] else None

    def check_data(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        """A shard may have any number of rows."""
        return stock(*args, **kwargs | {"ensure_min_samples": 0})
