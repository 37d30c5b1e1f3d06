"""The closed loop as python-control's ``interconnect`` and ``input_output_response`` run it."""

from typing import Any

import control as ct
import numpy as np

from nncontrol.core.arrays import Array, pack
from nncontrol.core.errors import NNControlError
from nncontrol.core.protocols import Filter, Law
from nncontrol.plants.episode import Episode, actuate, add_to, within
from nncontrol.plants.task import check_size
from nncontrol.simulation.iosys import PureLaw, block, estimates_after
from nncontrol.simulation.loop import BAD_ESTIMATE, BAD_INPUT, DIVERGED, FINISHED, Record


class _Stop(Exception):
    """Ends the run early: python-control would carry on through infinities and report success."""


def _finite(values: Array) -> Array:
    # One NaN would spread to every signal, and be reported as an algebraic loop. The updates look for them.
    return np.where(np.isfinite(values), values, 0.0)


def run_interconnected(episode: Episode, law: Law, observer: Filter, preview: int, record: Record) -> tuple[int, Law]:
    """Fill ``record``. Returns how the run ended, and the law after its last update.

    The update functions write the record. They run once a step and only with settled inputs, and what they
    have written survives a stop.
    """
    plant = episode.plant
    interface, params, start = plant.interface, plant.params(), plant.initial_state()
    m, measured, estimated = len(interface.inputs), len(interface.measurements), record.estimate.shape[1]
    low, high, rest, bounds = (
        interface.inputs.low,
        interface.inputs.high,
        interface.rest_input,
        plant.bounds(),
    )
    pure = PureLaw(law, interface, preview)
    latest = [pure.x0]

    def measure(state: Array) -> Array:
        y = np.empty(measured)
        plant.measure(params, state[: start.size], y)
        return y

    def sensor_update(state: Array, signals: Array) -> Array:
        k, y = int(state[0]), signals[:measured]
        record.progress[:] = k, 0
        if signals[-1]:
            raise _Stop(DIVERGED)
        record.output[k] = y[: record.output.shape[1]]
        record.measurement[k] = np.where(signals[2 * measured : -1], np.nan, y + signals[measured : 2 * measured])
        return state + 1

    def plant_output(state: Array, signals: Array) -> Array:
        y = measure(state)
        return pack(y, 0) if within(y, *bounds) else pack(np.zeros(measured), 1)

    def plant_update(state: Array, signals: Array) -> Array:
        record.state[record.step] = state[: record.state.shape[1]]
        u, actuator, w, jolt = np.split(signals, np.cumsum([m, m + 1, episode.disturbances.shape[1]]))
        effective = np.empty(m)
        actuate(rest, actuator, state[start.size :], u, effective)
        plant.advance(params, state[: start.size], effective, w)
        add_to(state, jolt)
        return state

    def observed(state: Array, signals: Array) -> tuple[Array, Array, Array]:
        y = np.where(signals[measured : 2 * measured], np.nan, signals[:measured])
        return estimates_after(observer, state, y, estimated)

    def observer_output(state: Array, signals: Array) -> Array:
        x, _, y = observed(state, signals)
        return _finite(pack(y, x))

    def observer_update(state: Array, signals: Array) -> Array:
        x, std, y = observed(state, signals)
        if not np.isfinite(pack(x, y)).all():
            raise _Stop(BAD_ESTIMATE)
        record.estimate[record.step], record.estimate_std[record.step] = x, std
        observer.predict(observer.params, state, signals[2 * measured :])
        return state

    def controller_output(state: Array, signals: Array) -> Array:
        try:
            return np.clip(_finite(pure.command(state, signals)), low, high)
        except Exception:
            return rest  # the placeholder input may have caused it; if not, the update raises it again

    def controller_update(state: Array, signals: Array) -> Array:
        record.progress[1] = 1
        record.command[record.step] = command = pure.command(state, signals)
        if not np.isfinite(command).all():
            raise _Stop(BAD_INPUT)
        record.input[record.step] = np.clip(command, low, high)
        latest[0] = pure.update(state, signals)
        record.progress[1] = 0
        return latest[0]

    steps = episode.steps
    tables = (episode.actuator, episode.disturbances, episode.process_noise)
    outside = {
        "r": np.hstack([episode.reference[j : j + steps] for j in range(preview + 1)]),
        "noise": _finite(episode.noise),
        "missing": np.isnan(episode.noise),
        "upset": np.hstack([np.broadcast_to(table[:steps], (steps, table.shape[1])) for table in tables]),
    }
    widths = {"u": m, "true": measured, "y": measured, "seen": measured, "x": estimated, "failed": 1}
    widths |= {name: table.shape[1] for name, table in outside.items()}

    def labels(names: str) -> list[str]:
        return [f"{name}{i}_" for name in names.split() for i in range(widths[name])]

    def part(update: Any, output: Any, x0: Array, inputs: str, outputs: str) -> ct.NonlinearIOSystem:
        return block(update, output, x0, interface.dt, inputs=labels(inputs), outputs=labels(outputs))

    def noisy(state: Array, signals: Array) -> Array:
        return signals[:measured] + signals[measured : 2 * measured]

    # In the order of a step, since that is the order in which their updates run.
    parts = [part(sensor_update, noisy, np.zeros(1), "true noise missing failed", "y")]
    if estimated:
        parts.append(part(observer_update, observer_output, observer.state, "y missing u", "seen x"))
    parts.append(part(controller_update, controller_output, pure.x0, "r seen x" if estimated else "r y", "u"))
    parts.append(part(plant_update, plant_output, pack(start, episode.queue()), "u upset", "true failed"))
    x0 = pack(*(system.x0 for system in parts))
    try:
        check_size(steps, 2 * x0.size)
    except NNControlError as error:
        raise NNControlError(f"python-control keeps every state of every step: {error}, or another engine") from None

    system = ct.interconnect(parts, inplist=labels(" ".join(outside)), outlist=labels("u"), check_unused=False)
    inputs = np.hstack([np.broadcast_to(table[:steps], (steps, table.shape[1])) for table in outside.values()])
    time = np.arange(steps) * interface.dt
    try:
        ct.input_output_response(system, time, inputs.T, x0, t_eval=time)
        record.progress[0], ending = steps, FINISHED
    except _Stop as stop:
        ending = stop.args[0]
    return ending, pure.law_at(latest[0])
