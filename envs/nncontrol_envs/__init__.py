"""The built-in plants, one a file. Importing this package registers them with Gymnasium."""

import gymnasium

# Name: the module whose ``make`` builds the env, and one line about it.
PLANTS = {
    "Sine": ("sine:make", "GRNN chapter, eq. 13: y⁺ = 0.8 sin y + 15 u"),
    "Nonaffine": ("nonaffine:make", "GRNN chapter, eq. 22: not affine in the input"),
    "ARMA": ("arma:make", "BSRNN paper, example 3: a hidden state"),
    "SecondOrderSine": ("second_order_sine:make", "BSRNN paper, eq. 13 and 14"),
    "HexacopterAttitude": ("hexacopter:make_attitude", "roll, pitch and yaw of a hexacopter"),
    "HexacopterRate": ("hexacopter:make_rate", "body rates of a hexacopter"),
}

for _name, (_maker, _) in PLANTS.items():
    # The env checks its own call order and time limit, so ``gymnasium.make`` needs no wrapper.
    gymnasium.register(
        f"nncontrol/{_name}-v0",
        entry_point=f"nncontrol_envs.{_maker}",
        order_enforce=False,
        disable_env_checker=True,
    )
