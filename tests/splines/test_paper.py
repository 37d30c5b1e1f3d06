import numpy as np
import pytest

from nncontrol.studies import bsrnn_paper as paper


def test_tables_1_and_2():
    table = paper.tables()
    assert table.epochs.tolist() == pytest.approx([741, 1424, 2581, 20, 28, 35], abs=2)
    assert table.error.tolist() == pytest.approx(
        [2.2415e-3, 2.2332e-4, 3.6000e-5, 2.2413e-3, 2.2327e-4, 3.5986e-5], rel=5e-5
    )


@pytest.mark.parametrize("seed", range(3))
def test_example_1_the_full_gradient_helps_only_at_the_adaptive_rate(seed):
    final = paper.example_1(seed).query("epoch == 50").pivot(index=["rate", "inner_knots"], columns="gradient").error
    ratio = final["full"] / final["truncated"]
    assert ratio["constant"].tolist() == pytest.approx([1, 1], abs=0.02)
    assert (ratio["adaptive"] < 1).all()


def test_example_3_reaches_the_papers_error_with_343_weights():
    result = paper.example_3()
    assert result.net.system_.dynamics.map.weights.size == 343
    assert result.history.epochs <= 1000
    assert result.history.rate[0] == 0.95
    assert np.sum((result.state - result.state_estimate) ** 2) == pytest.approx(result.history.error[-1])
    assert result.history.error[-1] < 1e-3


def test_the_default_generalises_where_the_papers_net_does_not():
    errors = paper.generalisation().set_index("model")
    assert (errors.loc["default"] < 0.01).all()
    assert (errors.loc["paper"] > 0.05).all()
