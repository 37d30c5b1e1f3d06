import io
import json
import zipfile
from pathlib import Path

import control as ct
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nncontrol as nc
from nncontrol.controllers.coercion import as_controller
from nncontrol.core.digest import digest
from nncontrol.saved_classes import SAVED_CLASSES

FORMAT_1 = Path(__file__).parent / "format1"
ADDED = Path(__file__).parent / "added"
FORMAT_3 = Path(__file__).parent / "format3"
NOISY = nc.Scenario(noise=0.02, process_noise=0.02)
U = np.random.default_rng(0).uniform(-1.5, 1.5, (300, 1))


def arma(steps=60):
    return gym.make("nncontrol/ARMA-v0", steps=steps, reference=nc.SineWave(0.4, 0.02))


def record():
    return nc.simulate(arma(300), nc.PID(), scenario=nc.Scenario(disturbance=U, noise=0.002))


def trained(name):
    return nc.simulate(arma(), nc.make_controller(name, arma())).controller


MAKERS = {
    **{name: lambda name=name: trained(name) for name in ("pid", "adaptive-estimator", "adaptive-grnn", "grnn-mpc")},
    "predictive-grnn": lambda: nc.teach_grnn(arma(), samples=30),
    "linear": lambda: as_controller(ct.tf([1, 0.1], [1, 0]), arma().interface),
    "lqr": lambda: nc.make_controller("lqr", arma()),
    "learned-model": lambda: trained("grnn-mpc").model,
    "kalman": lambda: nc.make_observer("kalman", arma(), NOISY),
    "bsrnn-observer": lambda: nc.make_observer("bsrnn", arma(), NOISY),
    "grnn": lambda: nc.GRNN(local_linear=True).fit(U[:40], np.sin(U[:40, 0])),
    "grnn-stream": lambda: nc.GRNN(max_units=20).partial_fit(U[:40], np.sin(U[:40, 0])),
    "bsnn": lambda: nc.BSNN(training=nc.GradientDescent(epochs=5)).fit(U, np.sin(U[:, 0])),
    "bsrnn": lambda: nc.BSRNN(2, knots=3, pairwise=False).fit(U, record().output),
    **{
        f"identified-{method}": lambda method=method: nc.identify(U, record().output, 1, method=method, effort=0.05)
        for method in ("linear", "grnn", "bsrnn")
    },
}


def behaviour(thing):
    """Numbers that depend on all that ``thing`` holds."""
    if isinstance(thing, nc.Observer):
        return nc.simulate(arma(), nc.PID(0.3), scenario=NOISY, observer=thing).estimate
    if isinstance(thing, nc.Controller):
        observer = nc.load(FORMAT_1 / "kalman.nnc") if thing.states_needed else None
        return nc.simulate(arma(), thing, observer=observer).output
    if isinstance(thing, nc.GRNN | nc.BSNN):
        return thing.predict(U[250:])
    return thing.simulate(U[:60], record().output[:25])


@pytest.mark.parametrize("name", MAKERS)
def test_a_loaded_object_behaves_identically(name, tmp_path):
    thing = MAKERS[name]()
    nc.save(thing, tmp_path / "saved")
    np.testing.assert_array_equal(behaviour(nc.load(tmp_path / "saved")), behaviour(thing))


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "grnn-mpc"])
def test_format_1_still_loads(name):
    """Never write these files again: they stand for what users have saved."""
    expected = json.loads((FORMAT_1 / "behaviour.json").read_text())[name]
    np.testing.assert_allclose(behaviour(nc.load(FORMAT_1 / f"{name}.nnc"))[-8:], expected, atol=1e-5)


def test_a_stored_filter_on_a_fitted_plant_still_loads():
    plant = nc.load(FORMAT_1 / "identified-bsrnn.nnc").to_plant()
    fresh = nc.ExtendedKalmanFilter(plant, process_noise=0.01, measurement_noise=0.02)
    np.testing.assert_allclose(behaviour(nc.load(ADDED / "ekf.nnc")), behaviour(fresh), atol=1e-5)


def test_stored_feedforward_and_roles_still_load():
    env = gym.make("nncontrol/Column-v0", reference=[0, 0], steps=270)
    fresh = nc.PID([0.1, -0.03], feedforward=nc.Feedforward([0.15, 0.3], 120, 240, [60, 0]))
    np.testing.assert_array_equal(*(nc.simulate(env, pid).input for pid in (nc.load(ADDED / "feedforward.nnc"), fresh)))
    plant = nc.make_env(nc.load(FORMAT_1 / "identified-bsrnn.nnc"), delay=[2]).plant
    fresh = nc.ExtendedKalmanFilter(plant, process_noise=0.01, measurement_noise=0.02)
    np.testing.assert_allclose(behaviour(nc.load(ADDED / "wired.nnc")), behaviour(fresh), atol=1e-5)


def test_a_stored_process_model_still_loads():
    """It was found from the step response of a gain of 2, a lag of 10 s and a dead time of 3 s."""
    model = nc.load(ADDED / "process.nnc")
    run = model.simulate(np.repeat([0, 1], [10, 50]), np.zeros(10))[:, 0]
    np.testing.assert_allclose(run, 2 - 2 * np.exp(-(np.arange(60) - 13).clip(0) / 10), atol=0.02)
    assert [estimate.low < estimate.high for estimate in model.estimates] == [True] * 3


def test_a_stored_mpc_still_loads():
    env = nc.make_env(nc.load(ADDED / "process.nnc"), steps=80)
    fresh = nc.MPC(env.plant, horizon=20, move_penalty=0.1, textbook=True)
    stored, expected = (nc.simulate(env, mpc).input for mpc in (nc.load(ADDED / "mpc.nnc"), fresh))
    np.testing.assert_allclose(stored, expected, atol=1e-5)


def test_format_1_grnn_mpc_keeps_its_model_record_and_skill():
    """It goes on learning as it runs, so its trace is that of today's learner."""
    expected, stored = json.loads((FORMAT_1 / "behaviour.json").read_text()), nc.load(FORMAT_1 / "grnn-mpc.nnc")
    np.testing.assert_allclose(behaviour(stored.model)[-8:], expected["learned-model"], atol=1e-5)
    run, fresh = (nc.simulate(arma(), law, preview="all") for law in (stored, nc.GRNNMPC()))
    np.testing.assert_allclose(run.controller.record[:60, 2:], stored.record[:, 2:], atol=1e-12)
    assert np.abs(run.error[-8:]).mean() < 1.2 * np.abs(run.reference[-8:] - expected["grnn-mpc"]).mean()
    assert np.abs(run.error[5:20]).mean() < 0.5 * np.abs(fresh.error[5:20]).mean()


def test_a_stored_unstable_model_with_its_disturbances_still_loads():
    """It was found from a closed-loop log of y⁺ = 1.05 y + 0.1 u, with noise of 0.01."""
    model, u, y = nc.load(ADDED / "unstable.nnc"), np.zeros(100), np.zeros(100)
    for k in range(99):
        u[k] = np.sin(k / 5) - 2 * y[k]
        y[k + 1] = 1.05 * y[k] + 0.1 * u[k]
    np.testing.assert_allclose(model.predict(u, y, 3)[20:, 0], y[20:], atol=0.01)
    assert model.simulates and len(model.alternatives) >= 5


def test_the_samples_hold_every_class():
    texts = " ".join(zipfile.ZipFile(path).read("object.json").decode() for path in FORMAT_1.parent.glob("*/*.nnc"))
    assert [name for name in SAVED_CLASSES if f'"class": "{name}"' not in texts] == []


def test_learning_resumes(tmp_path):
    env = gym.make("nncontrol/Sine-v0", steps=400, scenario=nc.Scenario(random_steps=100))
    first = nc.simulate(env, nc.AdaptiveEstimator(gain=15))
    nc.save(first.controller, tmp_path / "saved")
    second = nc.simulate(env, nc.load(tmp_path / "saved"))
    assert second.metrics()["rmse"] < 0.9 * first.metrics()["rmse"]
    assert not np.array_equal(second.controller.weights, first.controller.weights)


def test_column_names_are_kept(tmp_path):
    nc.save(nc.GRNN().fit(pd.DataFrame({"speed": U[:9, 0]}), U[:9, 0]), tmp_path / "saved")
    assert nc.load(tmp_path / "saved").feature_names_in_.tolist() == ["speed"]


def test_a_refused_save_keeps_the_old_file(tmp_path):
    (tmp_path / "saved").write_text("old")
    for thing in (lambda r, y: 0, nc.BSRNN(output_map=np.sin)):
        with pytest.raises(nc.NNControlError, match="cannot save"):
            nc.save(thing, tmp_path / "saved")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def archive(content, version=1, array=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("object.json", json.dumps({"nncontrol_format": version, "object": content}))
        with file.open("0.npy", "w") as member:
            np.save(member, array, allow_pickle=True)
    return buffer


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (archive(None, version=4), "format 4, newer"),
        (archive({"class": "Popen", "fields": {}}), "unknown kind of object"),
        (archive({"array": 0}, array=np.array([print], dtype=object)), "damaged"),
        (io.BytesIO(b"time,u,y"), "not written by nc.save"),
    ],
)
def test_foreign_files_are_refused(file, message):
    with pytest.raises(nc.NNControlError, match=message):
        nc.load(file)


@given(st.floats(0, 0.999), st.integers(1, 255))
def test_damage_is_never_silent(place, flip):
    content = bytearray((FORMAT_1 / "adaptive-grnn.nnc").read_bytes())
    content[int(place * len(content))] ^= flip
    try:
        loaded = nc.load(io.BytesIO(content))
    except nc.NNControlError:
        return
    np.testing.assert_array_equal(behaviour(loaded), behaviour(nc.load(FORMAT_1 / "adaptive-grnn.nnc")))


@pytest.mark.parametrize("kind", [nc.GRNN, nc.BSNN, nc.BSRNN])
def test_a_checkpoint_tells_estimators_apart_by_what_they_learned(kind):
    first, again, other = (digest(kind().fit(U[:40], sign * U[:40, 0])) for sign in (1, 1, -1))
    assert first == again != other


def swing(t, x, u, p):
    return [x[1], u[0] - p["damping"] * x[1] - (9 * np.sin(x[0]) if x[0] > -3 else 0.0)]


def on_equations(kind):
    """An env, and something that is built on its equations."""
    system = {
        "linear": ct.tf(2, [1, 1, 1]),
        "traced": ct.nlsys(swing, lambda t, x, u, p: x[:1], inputs=1, outputs=1, states=2, params={"damping": 0.5}),
    }.get(kind)
    if system is None:
        return gym.make("nncontrol/Pendulum-v0", steps=60)
    return nc.make_env(system, (-9, 9), (-2, 2), 0.5, dt=0.05, delay=0.1, steps=60)


@pytest.mark.parametrize("kind", ["linear", "built-in", "traced"])
def test_mpc_and_the_ekf_are_saved_with_their_equations(kind, tmp_path):
    env = on_equations(kind)
    things = nc.make_controller("mpc", env), nc.make_observer("ekf", env, "noise")
    for name, thing in zip("ab", things, strict=True):
        nc.save(thing, tmp_path / name)
    pairs = things, (nc.load(tmp_path / "a"), nc.load(tmp_path / "b"))
    fresh, loaded = (nc.simulate(env, mpc, scenario="noise", observer=ekf) for mpc, ekf in pairs)
    np.testing.assert_allclose(loaded.input, fresh.input, atol=1e-9)
    np.testing.assert_allclose(loaded.estimate, fresh.estimate, atol=1e-6)


@pytest.mark.parametrize("kind", ["linear", "traced"])
def test_format_3_still_loads(kind):
    """Each file is a grnn-mpc on the equations above, after one run on them with 1.3 times the gain."""
    env, stored = on_equations(kind), nc.load(FORMAT_3 / f"grnn-mpc-{kind}.nnc")
    fresh = nc.MPC(env.unwrapped.plant, horizon=20, move_penalty=0.1, textbook=True)
    on_stored = nc.MPC(stored.model, horizon=20, move_penalty=0.1, textbook=True)
    np.testing.assert_allclose(*(nc.simulate(env, mpc).output for mpc in (on_stored, fresh)), atol=2e-3)
    run = nc.simulate(env, stored, scenario=nc.Scenario(gain=1.3, onset=0), internals="mpc.gain")
    assert run.internals["mpc.gain"][0] == pytest.approx(1 + stored.learned[0], abs=1e-3)
    assert stored.learned[0] > 0.05


def limited(limit=0.3):
    return nc.make_env(ct.tf(1, [2, 1]), (-1, 1), (-1, 1), 0.5, dt=0.2, steps=60, limits={"y[0]": (None, limit)})


def test_a_safety_filter_is_saved_for_the_limits_of_its_env(tmp_path):
    guarded = nc.SafetyFilter(nc.PID(1, 0.5), limited())
    nc.save(guarded, tmp_path / "saved")
    expected = nc.simulate(limited(), guarded).output
    assert expected[-1] == pytest.approx(0.3, abs=0.02)
    np.testing.assert_array_equal(nc.simulate(limited(), nc.load(tmp_path / "saved")).output, expected)
    np.testing.assert_allclose(nc.simulate(limited(), nc.load(ADDED / "safety-filter.nnc")).output, expected, atol=0.01)
    with pytest.raises(nc.NotApplicableError, match="make a new one"):
        nc.simulate(limited(0.4), nc.load(tmp_path / "saved"))
