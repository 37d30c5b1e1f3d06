import json
import os
import threading
import time

import control as ct
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nncontrol as nc
from nncontrol.studies import jobs

PAIR = {"slow": nc.PID(0.01, 0.3), "fast": nc.PID(0.01, 1)}


def sine(**options):
    return gym.make("nncontrol/Sine-v0", steps=200, **options)


def test_statistics_agree_with_scipy():
    study = nc.compare(sine(), PAIR, ["noise"], seeds=8)
    slow, fast = (study.table[study.table.controller == name].rmse.to_numpy() for name in PAIR)
    assert slow[3] == nc.simulate(sine(), PAIR["slow"], 3, "noise").metrics()["rmse"]
    row, pair = study.summary().iloc[0], study.differences().iloc[0]
    assert row.rmse + row.rmse_interval == pytest.approx(stats.ttest_1samp(slow, 0).confidence_interval().high)
    assert pair.difference + pair.difference_interval == pytest.approx(
        stats.ttest_rel(fast, slow).confidence_interval().high
    )
    assert (row.worst_rmse, row.worst_seed) == (slow.max(), slow.argmax())
    assert study.ranking().relative_rmse.tolist() == pytest.approx([1, slow.mean() / fast.mean()])


def test_lost_runs_cost_no_others_and_never_look_good(tmp_path):
    env = nc.make_env(ct.tf(1, [1, 0, -1]), (-9, 9), (-1, 1), 0.2, dt=0.05, steps=300)
    controllers = {
        "broken": lambda r, y: 1 / 0,
        "idle": nc.PID(kp=0.1),
        "pid": "pid",
        "adaptive": "adaptive-grnn",
    }
    study = nc.compare(env, controllers, seeds=2)
    summary = study.summary().set_index("controller")
    assert summary.rmse[["broken", "idle"]].tolist() == [np.inf, np.inf]
    assert "step 0" in summary.note["broken"]
    assert "diverged at step" in summary.note["idle"]
    assert "damping" in summary.note["adaptive"]
    assert study.ranking().controller[0] == "pid"
    assert "too little damping" in study.save_html(tmp_path / "page.html").read_text("utf-8")
    assert json.loads(study.save_json(tmp_path / "data.json").read_text())["runs"][0]["rmse"] is None


def test_a_study_with_nothing_to_run_still_reports(tmp_path):
    study = nc.compare(nc.make_env(ct.tf(1, [1, 0, 0, 0]), (-1, 1), (-1, 1), dt=0.1), ["pid"])
    assert "no PID that stabilises" in study.save_html(tmp_path / "page.html").read_text("utf-8")


def test_names_stay_text(tmp_path):
    study = nc.compare(sine(), {"<script>$\\x$": nc.PID(), "=1+1": nc.PID()}, seeds=1)
    assert "<script>" not in study.save_html(tmp_path / "page.html").read_text("utf-8")
    assert pd.read_csv(study.save_csv(tmp_path / "runs.csv")).controller[1] == "'=1+1"


def test_sweeps_over_plants_settings_and_parameters():
    varied = nc.Scenario("varied", parameters={"a": (0.01, 0.3)})
    envs = [sine(), gym.make("nncontrol/SecondOrderSine-v0")]
    table = nc.compare(envs, nc.sweep("adaptive-grnn", rate=[0.5, 1]), [varied], seeds=3).table
    assert len(table) == 12
    assert table.groupby("seed")["plant.a"].nunique().tolist() == [1, 1, 1]
    row = table.iloc[2]
    law = nc.make_controller("adaptive-grnn", sine(), rate=0.5)
    assert row.rmse == nc.simulate(sine(a=row["plant.a"]), law).metrics()["rmse"]


def test_workers_do_not_change_results():
    controllers = {**PAIR, "mine": lambda r, y: 0.02 * (r - y)}
    one, two = (nc.compare(sine(), controllers, ["noise"], seeds=6, n_jobs=n).table for n in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_cluster_survives_losing_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    fuse, here = tmp_path / "fuse", os.getpid()

    class Fatal:
        def reset(self):
            if os.getpid() != here:
                try:
                    fuse.touch(exist_ok=False)
                except FileExistsError:
                    return time.sleep(0.01)
                os._exit(1)
            return None

        def act(self, r, y):
            return 0.02 * (r - y)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster:
        table = nc.compare(sine(), {**PAIR, "fatal": Fatal()}, ["noise"], 8, client=cluster.scheduler_address).table
    assert fuse.exists()
    pd.testing.assert_frame_equal(
        table, nc.compare(sine(), {**PAIR, "fatal": Fatal()}, ["noise"], 8).table, check_exact=True
    )


def test_an_interrupted_study_resumes_and_never_mixes_settings(tmp_path, monkeypatch):
    ran, run = [], jobs.Setup.run

    def counted(setup, seed):
        if seed == 6 and ran.count(5) == 1 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        ran.append(seed)
        return run(setup, seed)

    def study(limit):
        ran.clear()
        return nc.compare(
            sine(), [lambda r, y: min(0.02 * (r - y)[0], limit)], ["noise"], 9, checkpoint=tmp_path / "runs"
        )

    monkeypatch.setattr(jobs.Setup, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        study(0.4)
    resumed = study(0.4).table
    assert ran == [0, 6, 7, 8]
    fresh = study(0.3).table  # a setting that the first seed's run does not reveal
    assert ran == list(range(9))
    pd.testing.assert_frame_equal(resumed, fresh, check_exact=True)


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("keep me")
    with pytest.raises(nc.NNControlError, match="cannot be used as a checkpoint"):
        nc.compare(sine(), PAIR, checkpoint=notes)
    assert notes.read_text() == "keep me"


def test_scenarios_in_a_dict_keep_their_labels_and_their_own_means():
    study = nc.compare(sine(), PAIR, {"quiet": nc.Scenario(noise=0.001), "loud": nc.Scenario(noise=0.1)}, seeds=2)
    summary = study.summary().query("controller == 'fast'").set_index("scenario")
    assert summary.runs.tolist() == [2, 2]
    assert summary.rmse["loud"] > 2 * summary.rmse["quiet"]


def test_a_controller_that_cannot_be_pickled_stays_on_one_core(monkeypatch):
    lock = threading.Lock()

    def locked(r, y):
        with lock:
            time.sleep(0.001)
            return 0.0

    monkeypatch.setattr(jobs, "WORTH_WORKERS", 0)
    assert nc.compare(sine(), [locked], seeds=5).table.status.eq("ok").all()
    with pytest.raises(nc.NNControlError, match="n_jobs=1"):
        nc.compare(sine(), [locked], seeds=2, n_jobs=2)


def test_threads_and_a_shared_nominal_run_change_no_result():
    env, learner = gym.make("nncontrol/Pendulum-v0", steps=300), nc.GRNNMPC()
    study = nc.compare(env, [learner], ["nominal", "noise"], seeds=3, robustness=False)
    expected = [nc.simulate(env, learner, row.seed, row.scenario).metrics()["rmse"] for row in study.table.itertuples()]
    assert study.table.rmse.tolist() == expected and len(set(expected)) == 4


def test_a_controller_that_draws_random_numbers_runs_for_each_nominal_seed():
    study = nc.compare(sine(), {"random": lambda r, y: 0.01 * np.random.normal()}, seeds=3, robustness=False)
    assert study.table.rmse.nunique() == 3
