"""A LightGBM training goes on where it was, when `run` calls the function again."""

import functools
import time

import lightgbm as lgb
import numpy as np
import pytest
from ranks import Threads
from recovering import once, strike
from shards import BASE, by_date

import silvic_net_py as sn

pytestmark = pytest.mark.usefixtures("nothing_is_left_behind")


def boost(group, folder, dies_at, shift=lambda group: 0):
    """Trains twice. Returns what it can read, and leaves a file for each round that rank 0 ran."""

    def note(env):
        if group.rank == 0:
            once(folder, f"round-{time.monotonic()}")
        if (group.rank, env.iteration) == (1, dies_at):
            strike(folder, "struck")

    x, y = by_date(3000)
    x, y = x[group.rank :: group.world_size], y[group.rank :: group.world_size] + shift(group)
    first = lgb.LGBMRegressor(n_estimators=3, n_jobs=1, verbose=-1)
    sn.lightgbm.fit(group, first, x, y, callbacks=[note])
    history, params = {}, BASE | {"eta": 0.6, "metric": ["l2", "auc"], "first_metric_only": True}
    params |= {"feature_fraction": 0.7}
    callbacks = [note, lgb.record_evaluation(history), lgb.early_stopping(5, verbose=False)]
    callbacks.append(lgb.reset_parameter(lambda_l1=[0.01 * i for i in range(60)]))
    data, valid = lgb.Dataset(x, y, init_score=x[:, 5]), lgb.Dataset(x + 0.2, y)
    model = sn.lightgbm.train(group, params, data, 60, [valid], callbacks=callbacks)
    trees = (each.model_to_string().partition("parameters:")[0] for each in (first.booster_, model))
    return *trees, history, model.best_iteration


def rounds_in(folder):
    return len(list(folder.glob("round-*")))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with Threads(3) as threads:
        return threads.each(lambda group: boost(group, folder, None))[0], rounds_in(folder)


def test_a_training_resumes_by_itself_with_the_same_bits_history_and_last_round(
    tmp_path, undisturbed
):
    result, rounds = undisturbed
    results = sn.ray.run(boost, 3, args=(tmp_path, result[-1] + 1), max_failures=1)
    assert results == [result] * 3 and (tmp_path / "struck").exists()
    assert rounds_in(tmp_path) <= rounds + 2


@pytest.mark.parametrize("same_rows", [True, False])
def test_a_training_resumes_on_fewer_workers_only_if_the_rows_are_the_same(
    tmp_path, undisturbed, same_rows
):
    def shift(group):
        return 0 if same_rows or group.world_size == 3 else 1e-3

    result, rounds = undisturbed
    args = tmp_path, result[-1] + 1, shift
    (*_, history, best), _ = sn.ray.run(boost, 3, args=args, max_failures=1, min_workers=2)
    assert (rounds_in(tmp_path) <= rounds + 2) == same_rows
    if same_rows:
        assert best == result[-1]
        assert history["valid_0"]["l2"] == pytest.approx(result[2]["valid_0"]["l2"])


def test_a_training_keeps_what_a_callback_has_set_and_resumes_no_other_objective(tmp_path):
    def train_twice(train, rows, factor, strikes=lambda: None):
        def objective(scores, data):
            return scores - factor * data.get_label(), np.ones_like(scores)

        def callback(env):
            env.model.reset_parameter({"eta": 0.5}) if env.iteration == 1 else None
            strikes() if env.iteration == 4 else None

        x, y = by_date(600)
        first = train(BASE | {"objective": objective}, lgb.Dataset(x[rows], y[rows]), 3)
        second = train(BASE, lgb.Dataset(x[rows], y[rows]), 7, callbacks=[callback])
        return first.predict(x) + second.predict(x)

    def work(group):
        factor = group.broadcast_object(1 if (tmp_path / "struck").exists() else 9)
        rows, train = slice(group.rank, None, 2), functools.partial(sn.lightgbm.train, group)
        return train_twice(train, rows, factor, lambda: group.rank and strike(tmp_path, "struck"))

    ours, _ = sn.ray.run(work, 2, max_failures=1)
    assert ours == pytest.approx(train_twice(lgb.train, slice(None), 1), abs=1e-6)
