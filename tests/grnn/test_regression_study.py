import numpy as np
import pandas as pd
import pytest

from nncontrol import NNControlError
from nncontrol.networks.grnn import GRNN
from nncontrol.studies.regression import split_table, study_regression


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"speed": rng.uniform(0, 600, 200), "gear": rng.choice(["low", "high"], 200)})
    return table.assign(load=np.sin(table.speed / 100) * np.where(table.gear == "low", 1, -1))


def test_the_study_runs_on_a_csv_file_with_a_text_column(table, tmp_path):
    table.to_csv(tmp_path / "motor.csv", index=False)
    study = study_regression(tmp_path / "motor.csv", "load", clusters=20)
    errors = study.comparison.test_mse
    assert errors["GRNN"] < 0.02 < 0.2 < errors["linear"] < errors["mean"]
    assert study.comparison.train_mse["mean"] == pytest.approx(1)
    assert list(study.kmeans.units) == [140, 20]
    assert study.kmeans.reduction_percent["after"] == pytest.approx(100 * (1 - 20 / 140))
    assert list(study.pca.features) == [3, 2]
    assert study.growth.test_mse["before"] == errors["GRNN"]
    final = study.searches.groupby("method").mse.last()
    assert final["de"] == pytest.approx(final["loo"], rel=0.01) == final["ga"]


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        (lambda t: t, "lod", "did you mean 'load'"),
        (lambda t: t, "gear", "'gear' is not numeric"),
        (lambda t: t[["load"]], "load", "one other column"),
        (lambda t: t[:5], "load", "at least 10"),
        (
            lambda t: t.assign(speed=t.speed.mask(t.index == 7)),
            "load",
            "'speed' is empty or infinite in row 7",
        ),
        (lambda t: t.assign(name=t.index.astype(str)), "load", "'name' is not numeric"),
        (lambda t: "absent.csv", "load", "does not exist"),
    ],
)
def test_bad_tables_are_explained(table, change, target, message):
    with pytest.raises(NNControlError, match=message):
        study_regression(change(table), target)


@pytest.mark.parametrize(
    ("name", "targets", "bound"), [("abalone", "rings", 0.45), ("building", ["wbe", "wbcw", "wbhw"], 0.15)]
)
def test_local_linear_accuracy_on_real_data(data, name, targets, bound):
    split = split_table(data / "regression" / f"{name}.csv", targets)
    predicted = GRNN(local_linear=True).fit(split.X, split.y).predict(split.X_test)
    assert np.mean((predicted - split.y_test) ** 2) < bound


def test_a_table_from_a_spreadsheet_gives_the_same_split(table, tmp_path):
    text = table.rename(columns={"load": "Load"}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "motor.csv").write_text(f"Motor trials\n\n{text}\n", encoding="utf-8-sig")
    saved, clean = split_table(tmp_path / "motor.csv", "load"), split_table(table, "load")
    np.testing.assert_allclose(np.c_[saved.X, saved.y], np.c_[clean.X, clean.y])
