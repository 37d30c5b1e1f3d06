"""Choosing what predicts from measurements, which need not be what simulates best."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nncontrol.identification import data
from nncontrol.identification.dynamics import Dynamics
from nncontrol.identification.prediction import Predictors, linear_predictors, one_step_errors, predict
from nncontrol.identification.search.finish import MOST_ROWS
from nncontrol.identification.search.trials import Search, Trial
from nncontrol.networks.splines import Recording
from nncontrol.networks.state_space import StateSpace

_ROWS = 1000


def guided_if_better(search: Search, trial: Trial, arx: Predictors) -> Predictors:
    """Plain ARX, unless reading the trial's free run as well predicts better."""
    if any(fold.held[0].given < data.LEAD for fold in search.folds):  # too short for a free run to settle
        return arx
    guided = linear_predictors(search.folds, trial.models, with_guide=True)
    return guided if guided.beats(arx, 0.98) else arx


def best_predictors(search: Search, method: str, chosen: Trial, arx: Predictors) -> tuple[str, Predictors]:
    """ARX, the same reading the free run, or a nonlinear model of lags: whichever is clearly the best."""
    best = guided_if_better(search, chosen, arx)
    name = "linear" if best is arx else chosen.method
    rivals = []
    for trial in search.trials:
        models = [model for model in trial.models if not isinstance(model, StateSpace)]
        if models and trial.method != "linear" and method in ("auto", trial.method):
            rivals.append((one_step_errors(models, search.folds), trial, models))
    if rivals:
        _, trial, models = min(rivals, key=lambda rival: np.nan_to_num(np.log(rival[0]).sum(), nan=np.inf))

        def refit(recordings: Sequence[Recording], simulator: Dynamics) -> Any:
            return simulator if trial is chosen else trial.refit(recordings, models[0])

        rival = Predictors(trial.structure, models, one_step_errors(models, search.folds, MOST_ROWS), refit)
        if rival.beats(best) and _error_ahead(search, chosen, rival) < _error_ahead(search, chosen, best):
            return trial.method, rival
    return name, best


def _error_ahead(search: Search, trial: Trial, predictors: Predictors) -> float:
    """The held-out error one, five and twenty steps ahead, as a mean of logarithms."""
    cases = [
        (predictor, simulator, stretch)
        for predictor, simulator, fold in zip(predictors.models, trial.models, search.folds, strict=True)
        for stretch in fold.held[:10]
    ]
    logarithms = []
    for horizon in (1, 5, 20):
        errors = [
            (s.y[:_ROWS] - predict(predictor, simulator, s.u[:_ROWS], s.y[:_ROWS], horizon))[s.given :]
            for predictor, simulator, s in cases
        ]
        logarithms.append(np.log(np.mean(np.vstack(errors) ** 2, axis=0) + 1e-20))
    return float(np.mean(logarithms))
