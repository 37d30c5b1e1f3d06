"""A plant of your own. Run it, or: nncontrol compare examples/own_plant.py:env"""

import control as ct
import numpy as np

import nncontrol as nc


def tank(t, level, inflow, params):
    return inflow - params["outlet"] * np.sqrt(np.maximum(level, 0))


system = ct.nlsys(
    tank,
    lambda t, level, inflow, params: level,
    params={"outlet": 0.5},
    inputs="inflow",
    outputs="level",
    states=1,
    name="tank",
)
env = nc.make_env(system, (0, 2), (0, 5), nc.Steps([0, 40, 80], [1, 4, 2]), dt=0.2, delay=0.5, steps=600)

if __name__ == "__main__":
    clogged = nc.Scenario("clogged", noise=0.01, parameters={"outlet": (0.25, 0.5)})
    study = nc.compare(env, ["pid", "adaptive-estimator"], ["nominal", clogged], seeds=3)
    print(study)
    study.save_html("tank.html")
