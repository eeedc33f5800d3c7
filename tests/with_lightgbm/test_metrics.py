"""Callbacks see the metrics of all validation rows, as one process would measure that model."""

import collections

import lightgbm as lgb
import numpy as np
import pytest
from ranks import Threads
from shards import BASE, both, by_date, cut

import silvic_net_py as sn

X, Y = by_date(3000)
WEIGHTS = np.random.default_rng(1).uniform(0, 3, len(Y))
HAS_R2 = tuple(map(int, lgb.__version__.split(".")[:2])) >= (4, 7)
CASES = {
    "binary": (Y > 3, "auc average_precision binary_logloss binary_error"),
    "gamma": (
        np.exp(Y / 2),
        "l1 l2 rmse quantile mape huber fair poisson gamma gamma_deviance tweedie" + " r2" * HAS_R2,
    ),
    "l1": (Y, "l1 auc"),
    "multiclass": (np.digitize(Y, [1, 3]), "multi_logloss auc_mu multi_error"),
    "cross_entropy": (1 / (1 + np.exp(-Y)), "cross_entropy cross_entropy_lambda kullback_leibler"),
    "lambdarank": (np.digitize(Y, [1, 3]), "ndcg map"),
}


@pytest.mark.parametrize("objective", CASES)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric_is_exact_though_a_shard_is_empty_or_has_one_class(objective, weighted):
    y, metrics = CASES[objective]
    order = np.argsort(Y) if objective != "lambdarank" else np.arange(len(Y))
    params = BASE | {"objective": objective, "metric": metrics.split()}
    params |= {"num_class": 3} if objective == "multiclass" else {}

    def dataset(rows, **more):
        group = [10] * (len(y[rows]) // 10) if objective == "lambdarank" else None
        return lgb.Dataset(
            X[rows], y[rows], weight=WEIGHTS[rows] + 0.01 if weighted else None, group=group, **more
        )

    def work(group):
        train, history = dataset(cut(len(y), 1, 1, 1)[group.rank]), {}
        valid = dataset(order[:2000][cut(2000, 1, 0, 4)[group.rank]])
        model = sn.lightgbm.train(
            group, params, train, 4, [valid, train], callbacks=[lgb.record_evaluation(history)]
        )
        return history, model

    with Threads(3) as threads:
        (history, model), *others = threads.each(work)
    np.testing.assert_equal([other for other, _ in others], [history] * 2)
    assert list(history) == ["training", "valid_0"]
    for name, rows in (("training", slice(None)), ("valid_0", order[:2000])):
        scores = model.predict(X[rows], raw_score=True)
        expected = lgb.Booster(params, dataset(rows, init_score=scores, params=BASE)).eval_train()
        assert {r[1]: r[2] for r in expected} == pytest.approx(
            {m: v[-1] for m, v in history[name].items()}, rel=1e-6, nan_ok=True
        )


def test_auc_mu_takes_the_costs_of_its_parameter():
    y, costs = np.digitize(Y, [1, 3]), [0, 1, 5, 2, 9, 1, 3, 0.5, 0]
    params = {"objective": "multiclass", "num_class": 3, "metric": "auc_mu", "min_data": 1}
    histories = collections.defaultdict(dict)

    def more(rank):
        rows = slice(None) if rank is None else cut(len(y), 1, 3)[rank]
        callbacks = [lgb.record_evaluation(histories[rank])]
        return {"valid_sets": [lgb.Dataset(X[rows], y[rows])], "callbacks": callbacks}

    params |= {"auc_mu_weights": costs}
    both(params, lambda rows: lgb.Dataset(X[rows], y[rows]), cut(len(y), 1, 1), 3, more)
    ours, alone = (histories[rank]["valid_0"]["auc_mu"] for rank in (0, None))
    assert ours == pytest.approx(alone, abs=1e-9)


@pytest.mark.parametrize("shares", [(1, 1, 1), (1, 0, 2)])
def test_a_custom_metric_sees_all_rows_in_rank_order(shares):
    def work(group):
        rows, seen = cut(len(Y), *shares)[group.rank], []

        def cost(predictions, dataset):
            assert dataset is train and dataset.num_data() == len(Y)
            assert dataset.get_label() == pytest.approx(Y, rel=1e-6)
            seen.append(predictions)
            return "cost", (dataset.get_weight() * np.abs(predictions - Y)).sum(), False

        train = lgb.Dataset(X[rows], Y[rows], weight=WEIGHTS[rows])
        model = sn.lightgbm.train(group, BASE, train, 3, [train], feval=cost)
        assert len(train.get_label()) == len(Y[rows])
        assert seen[-1] == pytest.approx(model.predict(X))
        expected = (WEIGHTS * np.abs(model.predict(X) - Y)).sum()
        assert model.best_score["training"]["cost"] == pytest.approx(expected)

    with Threads(3) as threads:
        threads.each(work)
