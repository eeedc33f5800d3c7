"""What a callback can read and do, on one rank or on all."""

import copy
import functools
import pickle

import lightgbm as lgb
import numpy as np
import pytest
from ranks import Threads
from scipy import sparse
from shards import BASE, by_date, cut

import silvic_net_py as sn

X, Y = by_date(3000)
LABELS = Y > 3.5
BINARY = BASE | {"objective": "binary", "learning_rate": 0.3}


def on_two(work):
    with Threads(2) as threads:
        return threads.each(lambda group: work(group, cut(len(Y), 2, 1)[group.rank]))


def assert_true_counts(model, x=X):
    leaves = model.predict(x, pred_leaf=True)
    counts = model.trees_to_dataframe().set_index("node_index")["count"]
    for tree, column in enumerate(leaves.T):
        expected = np.bincount(column).tolist()
        assert [counts[f"{tree}-L{leaf}"] for leaf in range(len(expected))] == expected
        assert counts[f"{tree}-S0"] == len(Y)


@pytest.mark.parametrize("kind", [np.asarray, np.float32, np.asfortranarray, sparse.csr_matrix])
@pytest.mark.parametrize("more", [{}, {"zero_as_missing": True}, {"use_missing": False}])
def test_a_model_has_its_true_counts_however_one_rank_saves_it(tmp_path, kind, more):
    x, saved = np.where(np.abs(X) < 0.3, 0, X), []

    def save(env):
        if env.iteration == 11:
            env.model.save_model(tmp_path / "model")
            saved.append(lgb.Booster(model_file=tmp_path / "model"))
            saved.extend([pickle.loads(pickle.dumps(env.model)), copy.copy(env.model)])
            assert_true_counts(env.model, kind(x))

    def work(group, rows):
        data = lgb.Dataset(kind(x[rows]), LABELS[rows], categorical_feature=[2])
        sn.lightgbm.train(group, BINARY | more, data, 14, callbacks=[save] * group.rank)
        group.barrier()
        return sn.lightgbm.train(group, BINARY | more, data, 2, init_model=saved[0])

    resumed, _ = on_two(work)
    assert [(type(model), model.num_trees()) for model in saved] == [(lgb.Booster, 12)] * 3
    for model in [*saved, resumed]:
        assert_true_counts(model, kind(x))


def test_a_callback_gets_the_metrics_of_all_rows_from_the_model():
    def work(group, rows):
        def on_one_rank(env):
            assert env.model.eval_valid() == env.evaluation_result_list
            assert env.model.eval(valid, "mine")[0][:3] == ("mine", *env.model.eval_valid()[0][1:3])
            with pytest.raises(sn.UsageError, match="pass that Dataset in valid_sets"):
                env.model.eval(lgb.Dataset(X, Y), "other")

        def on_all(env):
            seen[:] = env.model.eval_train(lambda p, _: ("rows", len(p), True))

        seen, valid = [], lgb.Dataset(X[rows][::2], Y[rows][::2])
        callbacks = [on_one_rank] * group.rank + [on_all]
        data = lgb.Dataset(X[rows], Y[rows])
        model = sn.lightgbm.train(
            group, BASE | {"metric": "l2"}, data, 3, valid, callbacks=callbacks
        )
        expected = [np.mean((model.predict(X) - Y) ** 2), len(Y)]
        assert [result[2] for result in seen] == pytest.approx(expected)

    on_two(work)


def test_a_model_that_one_ranks_own_code_trains_stays_off_the_group():
    def local():
        return lgb.train(BINARY, lgb.Dataset(X[:300], LABELS[::10]), 2).model_to_string()

    def work(group, rows):
        def train_here(*_):
            models.extend(local() for _ in range(group.rank))
            return "one", 1, True

        def objective(scores, data):
            train_here()
            return scores - data.get_label(), np.ones_like(scores)

        models, data = [], lgb.Dataset(X[rows], Y[rows])
        params = BASE | {"objective": objective}
        sn.lightgbm.train(group, params, data, 2, data, feval=train_here, callbacks=[train_here])
        return models

    assert on_two(work) == [[], [local()] * 6]


def test_training_from_a_callbacks_checkpoint_keeps_the_best_round_and_the_patience():
    noisy = Y + 2 * np.random.default_rng(5).normal(size=len(Y))

    def work(group, rows):
        def train(*callbacks, **more):
            data, valid = lgb.Dataset(X[rows], noisy[rows]), lgb.Dataset(X[rows] + 0.3, Y[rows])
            params = BASE | {"eta": 0.5, "metric": ["l1", "auc"], "first_metric_only": True}
            params |= {"early_stopping_rounds": 6}
            return sn.lightgbm.train(
                group, params, data, 99, [data, valid], callbacks=callbacks, **more
            )

        texts, more_rounds = [], []
        whole = train(lambda env: texts.append(env.model.model_to_string()))
        checkpoint = lgb.Booster(model_str=texts[whole.best_iteration + 1])
        resumed = train(more_rounds.append, init_model=checkpoint)
        assert (resumed.best_iteration, len(more_rounds)) == (whole.best_iteration, 4)
        assert resumed.best_score["valid_1"] == pytest.approx(whole.best_score["valid_1"])
        assert (resumed.predict(X) == whole.predict(X)).all()
        assert train(init_model=whole).best_iteration > whole.best_iteration  # as in one process

    on_two(work)


def test_refit_is_refused_on_the_ranks_and_works_on_a_copy():
    def work(group, rows):
        model = sn.lightgbm.train(group, BASE, lgb.Dataset(X[rows], Y[rows]), 3)
        with pytest.raises(sn.UsageError, match="refit would fit each rank's model"):
            model.refit(X[rows], Y[rows])
        return pickle.dumps(model)

    pickled, _ = on_two(work)
    assert b"silvic" not in pickled
    alone = lgb.train(BASE, lgb.Dataset(X, Y), 3).refit(X, -Y)
    assert pickle.loads(pickled).refit(X, -Y).predict(X) == pytest.approx(
        alone.predict(X), abs=1e-6
    )


def test_labels_that_a_callback_sets_count_or_are_refused():
    def run(train, rows, objective):
        def flip(env):
            data.set_label(-Y[rows]) if env.iteration == 1 else None

        data = lgb.Dataset(X[rows], Y[rows])
        return train(BASE | {"objective": objective}, data, 4, callbacks=[flip]).predict(X)

    def work(group, rows):
        train = functools.partial(sn.lightgbm.train, group)
        predictions = run(train, rows, "l2")
        with pytest.raises(sn.SilvicError, match="whose rows were dealt"):
            run(train, rows, "l1")
        return predictions

    assert on_two(work)[0] == pytest.approx(run(lgb.train, slice(None), "l2"), abs=1e-6)
