"""LightGBM on shards that nobody shuffled: held-out loss, over that of one process on all rows."""

import logging
import statistics
import sys
from typing import Any

import boosting
import lightgbm
import numpy as np
import tables

import silvic_net_py as sn
from silvic_net_py._buffers import Array

ROWS, ROUNDS, QUERY = 60_000, 60, 20
SHARES = (0.15, 0.75, 0.05, 0.05)
BASE: dict[str, Any] = {"num_threads": 1, "verbosity": -1, "force_col_wise": True}
OBJECTIVES = """l2 l1 huber fair poisson quantile mape gamma tweedie binary multiclass multiclassova
cross_entropy cross_entropy_lambda lambdarank rank_xendcg"""
PARAMETERS: list[dict[str, Any]] = [
    {"bagging_fraction": 0.5, "bagging_freq": 1},
    {"objective": "binary", "neg_bagging_fraction": 0.3, "bagging_freq": 1},
    {"data_sample_strategy": "goss"},
    {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1},
    {"feature_fraction": 0.7},
    {"feature_fraction_bynode": 0.7},
    {"extra_trees": True},
    {"path_smooth": 50},
    {"objective": "binary", "is_unbalance": True},
    {"objective": "binary", "min_data_in_leaf": 1000},
    {"objective": "binary", "min_data_in_leaf": 0},
    {"monotone_constraints": [0, 1, 0, 0, 0, 0], "monotone_constraints_method": "advanced"},
    {"cegb_penalty_split": 0.001},
    {"cegb_penalty_feature_lazy": [0.01] * 6},
    {"tree_learner": "voting", "top_k": 2},
]


def by_date(objective: str, seed: int) -> tuple[Array, Array]:
    """Column 0 drifts, column 1 is missing at first, and the categories in column 2 move."""
    random, date = np.random.default_rng(seed), np.linspace(0, 1, ROWS)
    x = random.normal(size=(ROWS, 6))
    x[:, 0] += 8 * date
    x[:, 1][date < 0.4] = np.nan
    x[:, 2] = np.floor(12 * date + 3 * random.random(ROWS))
    y = np.sin(x[:, 0]) + np.nan_to_num(x[:, 1]) + x[:, 2] % 2 + x[:, 3] * x[:, 4] / 2
    y += 2 * date + random.normal(size=ROWS) / 2
    if objective in ("poisson", "tweedie"):
        return x, np.floor(np.maximum(y - 1, 0))
    if objective in ("gamma", "mape"):
        return x, np.exp(y / 2)
    if objective.startswith("cross_entropy"):
        return x, 1 / (1 + np.exp(1.5 - y))
    if objective.startswith(("binary", "multi")) or "rank" in objective:
        return x, np.digitize(y, [2.5] if objective == "binary" else [1, 2.5])
    return x, y


def _dataset(objective: str, x: Array, y: Array, **more: Any) -> lightgbm.Dataset:
    queries = [QUERY] * (len(y) // QUERY) if "rank" in objective else None
    return lightgbm.Dataset(x, y, group=queries, categorical_feature=[2], params=BASE, **more)


def _loss(model: lightgbm.Booster, params: dict[str, Any]) -> float:
    """The objective's own metric. For a ranking, it is one over NDCG at 5."""
    x, y = by_date(objective := params["objective"], 0)
    held_out = _dataset(objective, x, y, init_score=model.predict(x, raw_score=True, num_threads=1))
    plain = BASE | {name: params[name] for name in ("objective", "num_class")}
    _, _, value, higher_is_better = lightgbm.Booster(plain, held_out).eval_train()[-1][:4]
    return float(1 / value if higher_is_better else value)


def _ratios(
    group: sn.TcpCollective, changes: dict[str, Any], seed: int, sockets: bool
) -> list[float]:
    objective = changes.get("objective", "l2")
    params = (
        BASE | {"objective": objective, "num_class": 3 if "multi" in objective else 1} | changes
    )
    x, y = by_date(objective, seed)
    rows = slice(*np.rint(np.cumsum([0, *SHARES]) * ROWS).astype(int)[group.rank :][:2])
    models = [sn.lightgbm.train(group, params, _dataset(objective, x[rows], y[rows]), ROUNDS)]
    if sockets:
        theirs = params | {"tree_learner": "data"} | boosting.own_sockets(group, "127.0.0.1")
        models.append(
            lightgbm.train(theirs, _dataset(objective, x[rows], y[rows]), ROUNDS).free_network()
        )
    if group.rank:
        return [0.0] * len(models)
    alone = _loss(
        lightgbm.train(params | {"tree_learner": "serial"}, _dataset(objective, x, y), ROUNDS),
        params,
    )
    return [_loss(model, params) / alone for model in models]


def _table(group: sn.TcpCollective, of_objectives: bool) -> str:
    lightgbm.register_logger(logging.getLogger("lightgbm"))
    rows = []
    for changes in (
        [{"objective": name} for name in OBJECTIVES.split()] if of_objectives else PARAMETERS
    ):
        runs = [_ratios(group, changes, seed, of_objectives) for seed in (1, 2, 3)]
        name = ", ".join(f"`{key}={value}`" for key, value in changes.items())
        rows.append([name, *(f"{statistics.mean(each):.3f}" for each in zip(*runs, strict=True))])
    head = ["Loss over one process's", "silvic-net", "LightGBM's own sockets"]
    return tables.markdown(head[: len(rows[0])], *rows)


if __name__ == "__main__":
    print(sn.spawn(_table, len(SHARES), args=(sys.argv[1:] != ["parameters"],))[0])
