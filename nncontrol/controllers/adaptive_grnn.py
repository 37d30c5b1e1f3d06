"""The GRNN as an adaptive optimal controller (GRNN chapter, §6.4)."""

from nncontrol.controllers.adaptive import (
    DECAY,
    DELIVERED,
    MEMORY,
    POLE,
    PUSH,
    AdaptiveLaw,
    learn_and_read,
    loop_blocks,
)
from nncontrol.controllers.cascade import inner_signals
from nncontrol.core.arrays import Array
from nncontrol.core.interface import Interface
from nncontrol.core.jit import kernel
from nncontrol.core.protocols import Law


@kernel(allocates=False)
def sense(params: Array, state: Array, r: Array, y: Array, x: Array) -> None:
    p = r.shape[1]
    for j in range(p):
        settings, memory = loop_blocks(params, state, p, j)
        now, coming, value = inner_signals(params, r, y, j)
        # The push that would have held the output on the reference, had it been there.
        learned = learn_and_read(settings, memory, memory[DELIVERED] + memory[MEMORY] - value, coming)
        pole, error = settings[POLE], now - value
        memory[MEMORY] = coming - pole * (coming - value)
        memory[PUSH] = learned + pole * (coming - now) + (pole - settings[DECAY]) * error


class AdaptiveGRNN(AdaptiveLaw):
    """Learns the input itself: u = W·H(r(k+1)), trained towards u_applied + e(k+1) / b.

    A plant with a ``pole`` gets proportional feedback beside the network. The settings are those of
    ``AdaptiveLaw``.
    """

    @property
    def name(self) -> str:
        return "adaptive-grnn"

    def start(self, interface: Interface) -> Law:
        return self._start(interface, sense)
