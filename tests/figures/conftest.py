"""Fixtures of the figure tests."""

import pytest
from matplotlib import pyplot

import soccer


@pytest.fixture(scope="session")
def run_experiment(tmp_path_factory):
    def run_small_experiment(**fields):
        defaults = {"runs": 3, "test_episodes": 300, "best_found": False}
        defaults |= {} if "shooter" in fields else {"episodes": 400}
        directory = tmp_path_factory.mktemp("results")
        return soccer.run(soccer.Experiment(**defaults | fields), directory, workers=1)

    return run_small_experiment


@pytest.fixture(autouse=True)
def _close_figures():
    pyplot.close("all")
    yield
    pyplot.close("all")
