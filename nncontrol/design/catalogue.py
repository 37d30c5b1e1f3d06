"""The controllers that can be made by name."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from nncontrol.core.disk_cache import compile_ahead
from nncontrol.core.errors import NNControlError, unknown_name
from nncontrol.core.model import Model
from nncontrol.core.protocols import Controller
from nncontrol.simulation.env import ControlEnv, unwrap
from nncontrol.simulation.loop import THE_LOOP

# Factors on an adaptive law's gain, and on its lag with the one sample that any input takes. The last gives the
# chapter's own law, for a plant that needs more feedback and not less.
OVERSTATED = [(1, 2), (2, 1), (2, 2), (1, 4), (4, 2), (1, 8), (4, 8), (16, 2), (1, 16), (16, 16), (1, 0)]


def _accept(function: Callable[..., Any], options: dict[str, Any], name: str) -> dict[str, Any]:
    known = [key for key in inspect.signature(function).parameters if key not in ("env", "interface", "model_use")]
    for key in options:
        if key not in known:
            raise unknown_name(f"{name} setting", key, known)
    return options


def _pid(env: ControlEnv, gain_sign: Any, **options: Any) -> Controller:
    from nncontrol.controllers.pid import PID
    from nncontrol.design.tuning import tune_pid

    if options.keys() & {"kp", "ki", "kd"}:
        return PID(**_accept(PID, options, "pid"), interface=env.interface)
    lead = options.pop("lead", 0)
    tuned = tune_pid(env, **_accept(tune_pid, options, "pid"))
    # Feedforward from the reference reads ahead already, and was fitted to a loop without a lead.
    outer = tuned.cascade.outer if tuned.cascade else tuned
    if not lead or tuned.reference_feedforward or outer.reference_feedforward:
        return tuned
    return replace(tuned, lead=lead, cascade=tuned.cascade and replace(tuned.cascade, outer=replace(outer, lead=lead)))


def _predictive_grnn(env: ControlEnv, gain_sign: Any, **options: Any) -> Controller:
    from nncontrol.design.teaching import teach_grnn

    return teach_grnn(env, **_accept(teach_grnn, options, "predictive-grnn"))


def _adaptive(law: Any, env: ControlEnv, gain_sign: Any, options: dict[str, Any]) -> Controller:
    from nncontrol.design.from_experiment import designed_by_experiment
    from nncontrol.design.rough_model import rough_settings
    from nncontrol.design.sign_off import signed_off

    _accept(law, options, law.__name__)
    if "gain" not in options and not isinstance(env.plant, Model):
        return designed_by_experiment(env, lambda stand_in: _adaptive(law, stand_in, gain_sign, options))
    from_model, given = "gain" not in options, bool(options)
    if from_model:
        options = {**rough_settings(env), "model_use": "rough gain and lag", **options}
    if gain_sign is not None:
        gain = np.asarray(options["gain"], dtype=float)
        present = np.sign(gain if gain.ndim < 2 else np.diag(gain)[:, None])
        wanted = np.reshape(gain_sign, (-1, 1)) if gain.ndim == 2 else gain_sign
        options["gain"] = gain * np.where(present * wanted < 0, -1, 1)
    design = law(**options, interface=env.interface)
    if not from_model:
        return design
    # A law that is told of more gain or more lag is slower and gentler.
    gentler = (
        replace(design, gain=gain * design.gain, lag=np.maximum(lag * (design.lag + 1) - 1, 0))
        for gain, lag in OVERSTATED
    )
    return signed_off(env, design, () if given else gentler, given=given)


def _adaptive_estimator(env: ControlEnv, gain_sign: Any, **options: Any) -> Controller:
    from nncontrol.controllers.adaptive_estimator import AdaptiveEstimator

    return _adaptive(AdaptiveEstimator, env, gain_sign, options)


def _adaptive_grnn(env: ControlEnv, gain_sign: Any, **options: Any) -> Controller:
    from nncontrol.controllers.adaptive_grnn import AdaptiveGRNN

    return _adaptive(AdaptiveGRNN, env, gain_sign, options)


def _lqr(env: ControlEnv, gain_sign: Any, **options: Any) -> Controller:
    from nncontrol.design.lqr import design_lqr

    return design_lqr(env, **_accept(design_lqr, options, "lqr"))


def _mpc(env: ControlEnv, gain_sign: Any, **options: Any) -> Controller:
    from nncontrol.design.from_experiment import designed_by_experiment
    from nncontrol.design.mpc import design_mpc

    if _accept(design_mpc, options, "mpc").get("model") is None and not isinstance(env.plant, Model):
        return designed_by_experiment(env, lambda stand_in: design_mpc(stand_in, **options))
    return design_mpc(env, **options)


def _grnn_mpc(env: ControlEnv, gain_sign: Any, model: Any = None, **options: Any) -> Controller:
    from nncontrol.controllers.coercion import as_controller
    from nncontrol.controllers.grnn_mpc.controller import GRNNMPC
    from nncontrol.design.grnn_mpc import from_cold, from_model

    _accept(GRNNMPC, options, "grnn-mpc")
    if isinstance(backup := options.get("backup"), str):
        options["backup"] = make_controller(backup, env, gain_sign)
    elif backup is not None:
        options["backup"] = as_controller(backup, env.interface, env.form)
    return from_cold(env, gain_sign, options) if model is None else from_model(env, model, gain_sign, options)


CONTROLLERS: dict[str, tuple[Callable[..., Controller], str]] = {
    "pid": (_pid, "a PID tuned on the plant's linearisations"),
    "predictive-grnn": (_predictive_grnn, "a GRNN taught by another controller, by default that PID"),
    "adaptive-estimator": (_adaptive_estimator, "learns the plant's dynamics online, and cancels them"),
    "adaptive-grnn": (_adaptive_grnn, "learns the input online"),
    "grnn-mpc": (_grnn_mpc, "learns a model online, and plans ahead on it"),
    "mpc": (_mpc, "plans ahead within all limits, on the plant's model or on one that you give"),
    "lqr": (_lqr, "state feedback with integral action; it needs an observer, or the true state"),
}
DEFAULT_CONTROLLERS = ("pid", "predictive-grnn", "adaptive-estimator", "adaptive-grnn")
SPARE_CONTROLLERS = ("lqr", "mpc")  # for a plant that none of those can hold
LARGE_LAWS = {"predictive-grnn": "predictive_grnn", "grnn-mpc": "grnn_mpc.controller", "mpc": "mpc.controller"}


def prepare(name: str, options: Mapping[str, Any]) -> None:
    """On first use, have other cores compile this controller while it and others are being designed."""
    law = "mpc" if name == "grnn-mpc" and options.get("model") is not None else name
    kernels = import_module(f"nncontrol.controllers.{LARGE_LAWS[law]}").LARGE_KERNELS if law in LARGE_LAWS else []
    compile_ahead(THE_LOOP, *kernels)


def make_controller(name: str, env: Any, gain_sign: Any = None, **options: Any) -> Controller:
    """The named controller, designed for ``env``.

    ``options`` go to ``tune_pid`` (or to ``PID`` if gains are among them), to ``teach_grnn``, or
    to the controller's class. ``gain_sign`` is +1 if more input raises the output and −1 if it lowers it, or one
    of those for each output. The learning controllers use it; the others find it from the model.

    A design from the plant's model must pass the search of ``assess`` over the task's uncertainty. One that fails is
    made gentler, or refused with a ``NotApplicableError`` that names the case. Settings that you give are never
    changed, and are not refused for a broken limit or for a doubt that was only assumed.
    For a plant without equations, the model comes from one short ``experiment`` on it, which all designs share.
    """
    if name not in CONTROLLERS:
        raise unknown_name("controller", name, CONTROLLERS)
    env = unwrap(env)
    if gain_sign is not None and not (
        np.isin(gain_sign, (-1, 1)).all() and np.size(gain_sign) in (1, len(env.interface.outputs))
    ):
        raise NNControlError(f"gain_sign must be 1 or -1, or one of those for each output; got {gain_sign!r}")
    prepare(name, options)
    return CONTROLLERS[name][0](env, gain_sign, **options)
