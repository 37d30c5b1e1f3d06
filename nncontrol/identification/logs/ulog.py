"""PX4 flight logs: the rate controller's commands and the body rates, while airborne."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.identification.logs.table import Table
from nncontrol.identification.logs.timebase import LONGEST_GAP

INPUTS = ("u_roll", "u_pitch", "u_yaw")
OUTPUTS = ("p", "q", "r")

# Newest first: PX4 has renamed both over the years.
_COMMANDS = {
    "vehicle_torque_setpoint": ("xyz[0]", "xyz[1]", "xyz[2]"),
    "actuator_controls_0": ("control[0]", "control[1]", "control[2]"),
}
_RATES = {
    "vehicle_angular_velocity": ("xyz[0]", "xyz[1]", "xyz[2]"),
    "vehicle_attitude": ("rollspeed", "pitchspeed", "yawspeed"),
    "control_state": ("roll_rate", "pitch_rate", "yaw_rate"),
    "sensor_combined": ("gyro_rad[0]", "gyro_rad[1]", "gyro_rad[2]"),
}
_LANDED = "vehicle_land_detected"


def read_ulog(path: Path) -> Table:
    """Commands and rates on the clock of whichever was logged less often."""
    from pyulog import ULog

    with path.open("rb") as file, contextlib.redirect_stdout(io.StringIO()):
        log = ULog(file, [*_COMMANDS, *_RATES, _LANDED])
    topics = {topic.name: topic.data for topic in log.data_list if topic.multi_id == 0}
    commands = _first_logged(path.name, topics, _COMMANDS, "rate commands")
    rates = _first_logged(path.name, topics, _RATES, "body rates")
    # A command carries the stamp of the gyro sample that it answers, which aligns the two exactly.
    stamped = all(np.any(topics[name].get("timestamp_sample", 0)) for name in (commands, rates))
    clock = "timestamp_sample" if stamped else "timestamp"
    time = min((topics[name][clock] for name in (commands, rates)), key=len).astype(float)

    notes = [f"Commands are {commands} and rates are {rates}."]
    if _LANDED in topics:
        latest = np.searchsorted(topics[_LANDED]["timestamp"], time, side="right") - 1
        airborne = topics[_LANDED]["landed"][latest.clip(0)] == 0
        if not airborne.any():
            raise NNControlError(f"{path.name}: the vehicle never left the ground; give the log of a flight")
        notes.append(f"Kept the airborne {airborne.mean():.0%} of the log.")
        time = time[airborne]
    else:
        notes.append(f"The log has no {_LANDED}, so time on the ground is kept.")

    signals = [
        _sample(time, topics[name][clock].astype(float), topics[name][field])
        for name, fields in ((commands, _COMMANDS[commands]), (rates, _RATES[rates]))
        for field in fields
    ]
    cells = pd.DataFrame(np.column_stack([time, *signals]), index=range(1, len(time) + 1))
    return Table(path.name, cells, ["time_us", *INPUTS, *OUTPUTS], notes=tuple(notes))


def _first_logged(source: str, topics: dict[str, Any], known: dict[str, Any], what: str) -> str:
    for name, fields in known.items():
        if name in topics and set(fields) <= set(topics[name]) and len(topics[name]["timestamp"]) > 1:
            return name
    raise NNControlError(f"{source} has no {what}; log one of these topics: {', '.join(known)}")


def _sample(time: Array, stamps: Array, values: Array) -> Array:
    """``values`` at ``time``, and NaN where the topic was silent."""
    steps = np.diff(stamps)
    before = (np.searchsorted(stamps, time, side="right") - 1).clip(0, len(steps) - 1)
    silent = (steps[before] > LONGEST_GAP * np.median(steps)) & ~np.isin(time, stamps)
    return np.where(silent, np.nan, np.interp(time, stamps, values, left=np.nan, right=np.nan))
