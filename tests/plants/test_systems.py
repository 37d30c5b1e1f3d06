import control as ct
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nncontrol as nc

s = ct.tf("s")


def step_response(system, steps, u=1.0, **options):
    env = nc.make_env(system, (-2, 2), (-5, 5), 0, steps=steps, **options)
    return nc.simulate(env, lambda r, y: u)


def scalar(update, output=lambda t, x, u, p: x, **options):
    return ct.nlsys(update, output, inputs=1, outputs=1, states=1, **options)


def test_dead_time():
    y = step_response(1 / (s + 2), 6, dt=0.5, delay=2).output[:, 0]
    np.testing.assert_allclose(y, [0, 0, 0, 0, 0, 0.31606], atol=1e-5)


@given(st.floats(0, 1.2), st.booleans())
def test_any_dead_time_matches_the_closed_form(delay, linear):
    system = 1 / (s + 2) if linear else scalar(lambda t, x, u, p: u - 2 * x)
    run = step_response(system, 8, dt=0.25, delay=delay)
    np.testing.assert_allclose(run.output[:, 0], (1 - np.exp(-2 * np.maximum(run.time - delay, 0))) / 2, atol=1e-8)


def test_stiff_nonlinear_plant():
    system = ct.nlsys(
        lambda t, x, u, p: [1e7 * (u[0] - x[0]), x[0] - x[1] ** 2],
        lambda t, x, u, p: x[1],
        inputs=1,
        outputs=1,
        states=2,
    )
    run = step_response(system, 10, dt=0.2)
    np.testing.assert_allclose(run.output[:, 0], np.tanh(run.time), atol=1e-6)


def test_time_varying_plant_and_parameters():
    system = scalar(lambda t, x, u, p: p["gain"] * t * u, params={"gain": 1})
    run = step_response(system, 5, dt=0.5, scenario=nc.Scenario(parameters={"gain": 2}))
    np.testing.assert_allclose(run.output[:, 0], run.time**2, atol=1e-8)
    assert system.params == {"gain": 1}


def test_feedthrough_is_measured_before_the_input_changes():
    run = step_response((s + 2) / (s + 1), 5, dt=0.5)
    np.testing.assert_allclose(run.output[:, 0], [0, *(2 - np.exp(-run.time[1:]))])
    discrete = ct.tf([2, 0], [1, -0.5], 0.1)
    np.testing.assert_allclose(step_response(discrete, 4, delay=0.1).output[:, 0], [0, 2, 3, 3.5])


def test_transfer_matrix_with_a_shared_unstable_pole_can_be_stabilised():
    matrix = ct.combine_tf([[1 / (s - 1), 2 / (s - 1)], [0 * s, 1 / (s + 1)]])
    run = step_response(matrix, 5, u=[1, 0.5], dt=0.1)
    np.testing.assert_allclose(run.output, np.c_[2 * np.expm1(run.time), -0.5 * np.expm1(-run.time)], atol=1e-12)
    assert run.state.shape[1] == 2


@pytest.mark.parametrize("engine", ["compiled", "python", "control"])
def test_divergence_is_a_result(engine):
    env = nc.make_env(ct.ss(2, 1, 1, 0, 1), (-1, 1), (-1, 1), 0, x0=[1], bound=100)
    run = nc.simulate(env, nc.PID(), engine=engine)
    assert run.status == "diverged at step 7"
    np.testing.assert_array_equal(run.output[:, 0], 2.0 ** np.arange(7))
    assert run.metrics()["rmse"] == np.inf
    assert not run.to_response().success


@pytest.mark.filterwarnings("ignore:overflow")
def test_escape_within_a_sample_is_divergence():
    assert step_response(scalar(lambda t, x, u, p: x**2 + u), 20, dt=1).diverged_at == 2


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (scalar(lambda t, x, u, p: u), {}, "give dt"),
        (scalar(lambda t, x, u, p: u, dt=None), {"dt": 1}, "dt=None"),
        (scalar(lambda t, x, u, p: [1, 2], dt=1), {}, "returns 2 values but should give 1"),
        (ct.tf(1, [1, 0.5], 0.1), {"dt": 0.2}, "sample time is 0.1"),
        (ct.tf(1, [1, 0.5], 0.1), {"delay": 0.15}, "multiple of dt"),
        (ct.tf([1, 0], [1, 0.5], 0.1), {}, "direct feedthrough"),
        (s + 1, {"dt": 1}, "more zeros than poles"),
        (1 / (s + 1), {"x0": [1, 2]}, "x0 has 2 values"),
        (1 / (s + 1), {"input_range": (1, -1)}, "low below high"),
        (ct.ss(-1, [[1, 1]], 1, 0), {"input_range": [(0, 10), (20, 80)]}, "could be a pair for each channel"),
        ("Sine", {}, "is not a plant"),
    ],
)
def test_bad_systems_are_named(system, options, message):
    with pytest.raises(nc.NNControlError, match=message):
        nc.make_env(system, **{"input_range": (-1, 1), "output_range": (-1, 1), **options})
