"""The scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from samples import line
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxqr import priors
from jaxqr.sklearn import BayesianQuantileRegressor

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.slow
def test_check_estimator():
    results = check_estimator(BayesianQuantileRegressor(), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_grid_search_in_a_pipeline():
    data = line(375)
    pipeline = make_pipeline(StandardScaler(), BayesianQuantileRegressor(0.9))
    grid = {"bayesianquantileregressor__prior": [priors.Normal(0, 0.01), None]}
    search = GridSearchCV(pipeline, grid).fit(data[["x"]], data.y)
    assert search.best_params_ == {"bayesianquantileregressor__prior": None}
    assert np.mean(data.y < search.predict(data[["x"]])) == pytest.approx(0.9, abs=0.02)


def test_several_levels_with_collinear_and_sparse_columns():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 6, 300), "g": rng.choice(list("abc"), 300)})
    truth = np.sin(data.x) + data.g.map({"a": 0, "b": 3, "c": 9})
    parts = (SplineTransformer(sparse_output=True), ["x"]), (OneHotEncoder(handle_unknown="ignore"), ["g"])
    model = BayesianQuantileRegressor([0.9, 0.1, 0.5])
    pipeline = make_pipeline(make_column_transformer(*parts, sparse_threshold=1), model)
    found = pipeline.fit(data, y := truth + rng.normal(size=300) / 2).predict(data)
    np.testing.assert_allclose((found - truth.to_numpy()[:, None]).mean(0), [0.64, -0.64, 0], atol=0.15)
    np.testing.assert_allclose(found[:, [1, 2, 0]], model.result_.predict(model.result_.design.frame))
    each = pipeline.predict(pd.DataFrame({"x": 1.0, "g": list("abcd")}))
    np.testing.assert_allclose(each[3], each[:3].mean(0))  # a new category is an average one
    assert model.coef_.shape == (3, 10) and 0.7 < pipeline.score(data, y) < 1
