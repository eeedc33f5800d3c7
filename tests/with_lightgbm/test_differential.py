"""Trainings drawn from a seed, with every number that a user can read compared to one process's."""

import copy
import dataclasses
import functools
import os
import random

import lightgbm as lgb
import numpy as np
import pytest
from ranks import Threads
from shards import by_date, cut

import silvic_net_py as sn

SEEDS = int(os.environ.get("SILVIC_SEEDS", "40"))
X, Y = by_date(3000)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 3, len(Y))
GRADES, REGRESSION = np.digitize(Y, [1, 3]), "l1 mse rmse quantile mape huber fair"
OBJECTIVES = {
    "l2": (Y, REGRESSION),
    "huber": (Y, REGRESSION),
    "l1": (Y, REGRESSION),
    "poisson": (np.exp(Y / 3), "poisson gamma gamma_deviance tweedie"),
    "tweedie": (np.exp(Y / 3), "tweedie mae"),
    "binary": (Y > 2.5, "auc average_precision binary_logloss binary_error"),
    "xentropy": (1 / (1 + np.exp(2 - Y)), "xentropy xentlambda kldiv"),
    "softmax": (GRADES, "multi_logloss multi_error auc_mu"),
    "ova": (GRADES, "multi_logloss auc_mu"),
    "lambdarank": (GRADES, "ndcg map"),
}
SETTINGS = {
    "learning_rate eta shrinkage_rate": [0.1, 0.3],
    "num_leaves max_leaves num_leaf": [4, 7],
    "seed random_state random_seed": [1, 2],
    "max_bin max_bins": [31, 255],
    "feature_fraction colsample_bytree sub_feature": [0.7, 1],
}
# LightGBM's distributed training estimates a leaf's rows from its Hessians, so those decide here.
EXACT = {"min_data": 1, "n_jobs": 1, "verbose": -1, "force_col_wise": True}
# With a penalty, one process passes over a feature that gained nothing in the parent node.
INEXACT = [{"subsample": 0.7, "subsample_freq": 1}, {"reg_lambda": 10}]


@dataclasses.dataclass
class Case:
    objective: str
    params: dict
    weighted: bool
    custom: bool
    stops: bool
    shares: list

    @classmethod
    def draw(cls, seed):
        dice = random.Random(seed)
        objective = dice.choice(list(OBJECTIVES))
        metrics = OBJECTIVES[objective][1].split()
        params = {dice.choice(["objective", "app", "loss"]): objective}
        params[dice.choice(["metric", "metrics"])] = dice.sample(metrics, dice.randint(1, 2))
        for spellings, values in SETTINGS.items():
            params |= {name: dice.choice(values) for name in dice.sample(spellings.split(), 2)}
        params[dice.choice(["boosting", "boost"])] = dice.choice(["gbdt", "gbdt", "dart"])
        params |= {"num_classes": 3} if objective in ("softmax", "ova") else {}
        params["min_hessian"] = 150 if objective in ("poisson", "tweedie") else 8
        params |= dice.choices([{}, *INEXACT], [8, 1, 1])[0]
        shares = [1, *(dice.choice([0, 1, 4]) for _ in range(dice.randint(1, 3)))]
        return cls(objective, EXACT | params, *(dice.random() < 0.5 for _ in range(3)), shares)

    def dataset(self, start, count, rank):
        queries = slice(0, count // 10) if rank is None else cut(count // 10, *self.shares)[rank]
        rows = np.r_[0:3000:3, 1:3000:3, 2:3000:3][start:][10 * queries.start : 10 * queries.stop]
        return lgb.Dataset(
            X[rows],
            OBJECTIVES[self.objective][0][rows],
            weight=WEIGHTS[rows] if self.weighted else None,
            group=[10] * (len(rows) // 10) if self.objective == "lambdarank" else None,
        )

    def run(self, train, rank=None):
        def product(predictions, dataset):
            return "product", (predictions.T * dataset.get_label()).sum(), True

        def look(env):
            # LightGBM has one thread count for the process, and other ranks are training in it.
            numbers[f"SHAP {env.iteration}"] = copy.copy(env.model).predict(
                X[:20], pred_contrib=True, num_threads=1
            )

        numbers, history, data = {}, {}, self.dataset(0, 2000, rank)
        callbacks = [lgb.record_evaluation(history), look]
        callbacks += [lgb.early_stopping(2, verbose=False, min_delta=0.01)] * self.stops
        sets, feval = [data, self.dataset(2000, 1000, rank)], product if self.custom else None
        model = train(self.params, data, 8, sets, feval=feval, callbacks=callbacks)
        for name, metrics in history.items():
            numbers |= {f"{name} {metric}": values for metric, values in metrics.items()}
            numbers[f"best of {name}"] = list(model.best_score[name].values())
        nodes = model.trees_to_dataframe().select_dtypes("number")
        return numbers | {
            "best round": model.best_iteration,
            "predictions": model.predict(X),
            "importance": model.feature_importance("gain"),
            **{column: nodes[column] for column in ("count", "value", "weight", "split_gain")},
        }


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 10)) for seed in range(SEEDS)]
)
def test_every_number_is_that_of_one_process(seed):
    case = Case.draw(seed)
    alone = case.run(lgb.train)
    with Threads(len(case.shares)) as threads:
        by_rank = threads.each(lambda g: case.run(functools.partial(sn.lightgbm.train, g), g.rank))
    for ours in by_rank:
        if case.params.keys() & {"subsample", "reg_lambda"} or case.objective == "l1":
            loss = next(name for name in alone if name.startswith("valid_1 "))
            rounds = min(len(ours[loss]), len(alone[loss]))
            assert ours[loss][rounds - 1] == pytest.approx(alone[loss][rounds - 1], rel=0.1), case
            continue
        assert list(ours) == list(alone), case
        for name, expected in alone.items():
            np.testing.assert_allclose(ours[name], expected, 1e-5, 1e-6, err_msg=f"{name}, {case}")
