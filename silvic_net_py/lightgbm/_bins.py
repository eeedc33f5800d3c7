"""Warns of features whose bins do not suit all shards.

LightGBM shares out the features, and each rank bins its share from its own rows alone.
"""

import dataclasses
import re
import sys
from typing import Any

import numpy as np

from .._buffers import Array
from .._collective import TcpCollective
from .._native import log

_MOST_CELLS = 1 << 20
_FEWEST_ROWS = 100
# The share of a shard's values that may lie outside a feature's bins.
_TOLERATED = 0.25


@dataclasses.dataclass
class _Survey:
    """One shard's figures, by feature."""

    usual: Array  # the median
    unusual: Array  # about how many rows have another value
    missed: Array  # the share of rows that lie outside the bins


def _sample(data: Any) -> Array | None:
    """Rows from all over a shard, as LightGBM reads them, if it is of a kind that we can slice."""
    if not (isinstance(data, np.ndarray) or hasattr(data, "iloc") or hasattr(data, "tocsr")):
        return None
    rows, columns = data.shape
    if (count := min(rows, _MOST_CELLS // max(columns, 1))) < _FEWEST_ROWS:
        return None
    chosen = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    if hasattr(data, "tocsr"):
        return np.asarray(data.tocsr()[chosen].toarray(), float)
    if isinstance(data, np.ndarray):
        return np.asarray(data[chosen], float)
    series = (column for _, column in data.iloc[chosen].items())
    numbers = (s.cat.codes.where(s.notna()) if s.dtype == "category" else s for s in series)
    return np.column_stack([s.to_numpy(float, na_value=np.nan) for s in numbers])


def _survey(data: Any, bins: list[str]) -> _Survey | None:
    """A feature's bins read "[lowest:highest]", or its categories with colons, or "none"."""
    if (sample := _sample(data)) is None:
        return None
    missed = np.zeros(len(bins))
    for i, (values, known) in enumerate(zip(sample.T, bins, strict=True)):
        if known.startswith("["):
            lowest, highest = map(float, known[1:-1].split(":"))
            missed[i] = np.mean((values < lowest) | (values > highest))
        elif known != "none":
            categories = list(map(int, known.split(":")))
            missed[i] = np.mean((values >= 0) & ~np.isin(np.trunc(values), categories))
    sample[np.isnan(sample)] = np.inf  # which equals itself
    usual = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]
    return _Survey(usual, np.mean(sample != usual, axis=0) * data.shape[0], missed)


class CheckBins:
    """A callback that looks at the bins after the first round."""

    def __init__(self, group: TcpCollective, data: object) -> None:
        # Ahead of the user's, and level with no other: LightGBM would break a tie by chance.
        self.order = -sys.float_info.max
        self._group, self._data = group, data

    def __call__(self, env: Any) -> None:
        if env.iteration != env.begin_iteration:
            return
        names, model = np.array(env.model.feature_name()), env.model.model_to_string(1)
        bins = re.findall("^feature_infos=(.*)", model, re.MULTILINE)[0].split()
        own, self._data = _survey(self._data, bins), None  # LightGBM lets go of the rows too
        surveys = [survey for survey in self._group.allgather_object(own) if survey]
        if self._group.rank or not surveys:
            return
        varies = np.any([survey.usual != surveys[0].usual for survey in surveys], axis=0)
        enough = max(int(env.params.get("min_data_in_leaf", 20)), 1)
        varies |= sum(survey.unusual for survey in surveys) >= enough
        _warn(
            names[varies & [known == "none" for known in bins]],
            "LightGBM judged %s from one rank's rows, and will not use them: shuffle the rows "
            "across the ranks, and for rare values set feature_pre_filter=False",
        )
        _warn(
            names[np.any([survey.missed > _TOLERATED for survey in surveys], axis=0)],
            "LightGBM binned %s from one rank's rows, and cannot tell apart many values of "
            "another's: shuffle the rows across the ranks",
        )


def _warn(names: Array, message: str) -> None:
    if len(names):
        more = f" and {len(names) - 5} more" * (len(names) > 5)
        log.warning(message, f"the features {', '.join(names[:5])}{more}")
