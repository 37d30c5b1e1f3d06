"""The GRNN as an adaptive estimator of the plant's dynamics (GRNN chapter, §6.2)."""

from typing import Any

import numpy as np

from nncontrol.controllers.adaptive import (
    DECAY,
    DELIVERED,
    MEMORY,
    MIDDLE,
    POLE,
    PUSH,
    AdaptiveLaw,
    learn_and_read,
    loop_blocks,
)
from nncontrol.controllers.cascade import inner_signals
from nncontrol.core.arrays import Array, as_signal
from nncontrol.core.errors import NNControlError
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel
from nncontrol.core.protocols import Law


@kernel(allocates=False)
def sense(params: Array, state: Array, r: Array, y: Array, x: Array) -> None:
    p = r.shape[1]
    for j in range(p):
        settings, memory = loop_blocks(params, state, p, j)
        now, coming, value = inner_signals(params, r, y, j)
        learned = learn_and_read(settings, memory, value - memory[MEMORY] - memory[DELIVERED], value)
        memory[MEMORY] = settings[MIDDLE] + settings[POLE] * (value - settings[MIDDLE])
        memory[PUSH] = coming - settings[DECAY] * (now - value) - (memory[MEMORY] + learned)


class AdaptiveEstimator(AdaptiveLaw):
    """Learns f in y(k+1) = f(y(k)) + b u(k), and cancels it: u = (r(k+1) − λ e(k) − f̂(y(k))) / b.

    f̂ is the rough ``pole`` times y, plus the network. λ is 0 unless the plant has ``lag``. The settings are
    those of ``AdaptiveLaw``.
    """

    @property
    def name(self) -> str:
        return "adaptive-estimator"

    def start(self, interface: Interface) -> Law:
        return self._start(interface, sense)

    def _first_weights(self, rest: Array, centres: Array) -> Array:
        return -super()._first_weights(rest, centres)

    def estimate(self, y: Any, interface: Interface | None = None) -> Array:
        """f̂ at each row of ``y``. Ask the trained controller, ``run.controller``."""
        interface = interface or self.interface
        if interface is None:
            raise NNControlError("this controller was not built for a plant; pass env.interface too")
        law, p = self.start(interface), len(interface.outputs)
        table = as_signal(y, "y")
        if table.shape[1] != p:
            raise NNControlError(f"y has {table.shape[1]} columns but the plant has {p} outputs")
        for (i, j), value in np.ndenumerate(table):
            settings, memory = loop_blocks(law.params, law.state.copy(), p, j)
            known = settings[MIDDLE] + settings[POLE] * (value - settings[MIDDLE])
            table[i, j] = known + learn_and_read(settings, memory, 0.0, float(value))
        return table
