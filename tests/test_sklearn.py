"""The scikit-learn estimator."""

import numpy as np
import pytest
from samples import line
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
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
