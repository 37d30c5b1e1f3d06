"""What mpc needs besides its model, from one linearisation: the horizon, the terminal cost and the signals' sizes.

All three come from a *gentle regulator*: the LQR for the planner's own cost, Σ ‖e‖² + λ ‖Δu‖², with λ just so high
that it follows a usual step within all limits. The plan looks as far ahead as that step takes, and counts on that
regulator from there on, or from the end of a tail that covers the braking.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from nncontrol.controllers.mpc.tail import ending_for
from nncontrol.controllers.predictive.planner import Ending
from nncontrol.core.arrays import Array, pack
from nncontrol.core.errors import NotApplicableError
from nncontrol.core.interface import Interface
from nncontrol.core.model import Model
from nncontrol.core.views import Indices
from nncontrol.models.equilibria import Balance
from nncontrol.models.linear import Sampled
from nncontrol.plants.trimming import explore, points_at
from nncontrol.plants.wired import as_wired

USUAL_STEP = 0.5  # of half an output's range
SHORTEST_HORIZON, LONGEST_HORIZON = 16, 60
MOST_GROWTH = 20  # of an unstable motion over the horizon, beyond which a plan is too sensitive to its start
MOST_GROWTH_ON_THE_WAY = 10.0  # of an error in the state along a nonlinear plan, which ends there
PRICES = 10 ** np.arange(-3, 9, 0.5)
DISCOUNT = 1 - 1e-5  # keeps the cost finite where no input removes an error
DOUBLINGS, TRACE = 30, 1e-10
LONGEST_STEP = 400
IN_A_ZONE = 0.1  # of its weight: such an output must come to rest, but it may do so anywhere
NO_GAIN, WIDE_MOVE = 1e-6, 0.25  # in half ranges
STABLE = 1.001  # a motion that grows by less in a sample


@dataclass(frozen=True, eq=False)
class Tuning:
    """``gains`` is how far each input moves the outputs within the horizon, both in half ranges.

    The ``inverse`` outputs go the wrong way at first when they follow a step, which takes ``pace`` samples.
    """

    horizon: int
    ending: Ending
    state_sizes: Array
    gains: Array
    inverse: Indices
    unstable: bool
    pace: int
    most_growth: float
    linear: Sampled
    speeds: Array  # how far each measurement changes in a sample of a step across its range
    accelerations: Array  # and how far that change does
    rests: Array  # a row for each level: the named states and the inputs that hold it, and then the level


@np.errstate(all="ignore")
def solve_riccati(A: Array, G: Array, Q: Array) -> Array:
    """The stabilising solution, with G = B R⁻¹ Bᵀ, by doubling the horizon in each round.

    Unlike SciPy's Schur method, this does not mind states of very different sizes, as far down a long chain.
    Each unstable motion gets a trace of weight, so that it counts even if Q does not see it.
    """
    poles, modes = np.linalg.eig(A)
    unstable = modes[:, np.abs(poles) > 1]
    P = Q + TRACE * (unstable @ unstable.conj().T).real
    for _ in range(DOUBLINGS):
        W = np.linalg.inv(np.eye(len(A)) + G @ P)
        A, G, P = A @ W @ A, G + A @ W @ G @ A.T, P + A.T @ P @ W @ A
        if np.abs(A).max() < 1e-9:
            return (P + P.T) / 2
    raise np.linalg.LinAlgError("the regulator's cost does not converge")


class Regulator:
    """In velocity form, its state is (Δx, e) and its input Δu. States are scaled by ``sizes``, signals by range."""

    def __init__(self, linear: Sampled, sizes: Array, interface: Interface) -> None:
        n, p, self.interface, self.linear = len(sizes), len(interface.outputs), interface, linear
        A, B = linear.A * sizes / sizes[:, None], linear.B * interface.inputs.half_span / sizes[:, None]
        self.C = C = linear.C * sizes / interface.measurements.half_span[: len(linear.C), None]
        self.A, self.B = np.block([[A, np.zeros((n, p))], [C[:p] @ A, np.eye(p)]]), np.vstack([B, C[:p] @ B])
        in_zones = np.isin(interface.outputs.names, list(interface.zones))
        self.weights = interface.error_weights * np.where(in_zones & ~in_zones.all(), IN_A_ZONE, 1)
        self.Q, self.n, self.p = np.diag(pack(np.zeros(n), self.weights**2)), n, p

    def cost(self, price: float) -> Array:
        return solve_riccati(DISCOUNT * self.A, self.B @ self.B.T / price, self.Q)

    def gain(self, price: float) -> Array:
        A, B, P = self.A, self.B, self.cost(price)
        return np.linalg.solve(price * np.eye(B.shape[1]) + B.T @ P @ B, B.T @ P @ A)

    def step(self, price: float) -> tuple[Array, Array, Array]:
        """The moves, the states and the errors after a usual step in each reference: (samples, signals, steps)."""
        A, B, gain = self.A, self.B, self.gain(price)
        closed, course = A - B @ gain, [USUAL_STEP * np.eye(len(A), self.p, k=-self.n)]
        for _ in range(LONGEST_STEP):
            course.append(closed @ course[-1])
        states = np.array(course)
        return -gain @ states, states[:, : self.n].cumsum(axis=0), states[:, self.n :]

    def is_gentle(self, price: float) -> bool:
        interface, own = self.interface, len(self.C)
        moves, states, _ = self.step(price)
        inputs, sensors = np.abs(moves.cumsum(axis=0)), np.abs(self.C @ states)
        room = np.where(np.isfinite(interface.safe_range).any(axis=0), 1, np.inf)[self.p : own, None]
        return bool(
            np.all(np.abs(moves) <= (interface.largest_move / interface.inputs.half_span)[:, None])
            and np.all(inputs <= np.maximum(1, 1.5 * inputs[-1]))
            and np.all(sensors[:, self.p :] <= np.maximum(room, 1.5 * sensors[-1, self.p :]))
        )

    def gentle_price(self) -> float:
        low, high = 0, len(PRICES) - 1
        while low < high:
            middle = (low + high) // 2
            try:
                gentle = self.is_gentle(PRICES[middle])
            except (ValueError, np.linalg.LinAlgError):
                gentle = True  # it is the highest prices that leave the solver too little to work with
            low, high = (low, middle) if gentle else (middle + 1, high)
        return float(PRICES[low])

    def passing_growth(self, horizon: int, sizes: Array, growth: float) -> float:
        """How far an error in the state can swell without being unstable. It is large where states are past outputs."""
        A = self.A[: self.n, : self.n] * sizes / sizes[:, None] / growth
        return float(max(np.abs(power).sum(axis=1).max() for power in accumulate([A] * horizon, np.matmul)))

    def gains(self, horizon: int) -> Array:
        response, peak = self.B, NO_GAIN
        for _ in range(horizon):
            response, peak = (
                self.A @ response,
                np.maximum(peak, np.linalg.norm(self.interface.error_weights[:, None] * response[self.n :], axis=0)),
            )
        return np.asarray(peak)


def _regulator_at(balance: Balance, point: Array, linear: Sampled | None, interface: Interface) -> Regulator:
    """Where an input has no slope, as u³ has none at zero, that of a wide move within its range serves."""

    def across(point: Array, step: float | None) -> Regulator:
        slopes = np.nan_to_num(balance.slopes(point, step), posinf=0, neginf=0)
        return Regulator(balance.linear(slopes), balance.scale[: balance.n], interface)

    own = Regulator(linear, balance.scale[: balance.n], interface) if linear else across(point, None)
    if own.gains(SHORTEST_HORIZON).min() > NO_GAIN:
        return own
    inputs = interface.inputs
    inside = inputs.unscale(inputs.scale(point[balance.n :]).clip(WIDE_MOVE - 1, 1 - WIDE_MOVE))
    wide = across(pack(point[: balance.n], inside), WIDE_MOVE)
    return wide if np.any(wide.gains(SHORTEST_HORIZON) > 2 * own.gains(SHORTEST_HORIZON)) else own


def tune(model: Model, interface: Interface, levels: Array | None, horizon: int | None, least_price: float) -> Tuning:
    """At the hardest of the equilibria that hold ``levels``, or else where the model starts."""
    sizes = _sizes(model)
    found = [] if levels is None else [point for point in points_at(model, levels) if point]
    rests, balance = [pack(point.state, point.input, point.output) for point in found], Balance(model, sizes)
    start = pack(model.initial_state()[: len(sizes)], model.interface.rest_input)
    regulators = [_regulator_at(balance, pack(point.state, point.input), point.model, interface) for point in found]
    regulators = sorted(regulators or [_regulator_at(balance, start, None, interface)], key=lambda r: r.gains(8).min())
    growths = [np.abs(np.linalg.eigvals(regulator.A)).max() for regulator in regulators]
    growth = max(*growths, STABLE)
    regulator = regulators[np.argmax(growths) if growth > STABLE else len(regulators) // 2]
    try:
        price = max(regulator.gentle_price(), least_price)
        cost, (_, states, errors) = regulator.cost(price) - regulator.Q, regulator.step(price)
    except (ValueError, np.linalg.LinAlgError) as error:
        raise NotApplicableError(
            f"no feedback holds {model.name} stable: it has an unstable motion that its inputs cannot reach"
        ) from error

    left = np.linalg.norm(errors - errors[-1], axis=1).max(axis=1)
    needed = int(np.flatnonzero(left >= 0.2 * left[0])[-1]) + 1
    longest = int(np.log(MOST_GROWTH) / np.log(max(*growths, 1 + 1e-9)))
    if horizon is None:
        horizon = int(np.clip(needed, SHORTEST_HORIZON, LONGEST_HORIZON))
        horizon = min(horizon, max(longest, 3))
    values, vectors = np.linalg.eigh((cost + cost.T) / 2)
    kept = values > 1e-12 * values[-1]
    terminal = (vectors[:, kept] * np.sqrt(values[kept])).T / pack(sizes, interface.outputs.half_span)
    inverse = np.flatnonzero(np.diagonal(errors, 0, 1, 2).max(axis=0) > 1.001 * USUAL_STEP)
    reach = np.maximum(np.abs(states).max(axis=(0, 2)) / USUAL_STEP, 0.01)
    most_growth = max(MOST_GROWTH_ON_THE_WAY, 3 * regulator.passing_growth(horizon, reach, growth))
    ending = ending_for(regulator.linear, interface, horizon, terminal, longest if needed > horizon else horizon)
    changes = np.diff(regulator.C @ states, axis=0) * model.interface.measurements.half_span[:, None] / USUAL_STEP
    floor = 1e-9 * model.interface.measurements.half_span
    speeds, accelerations = (
        np.abs(each).max(axis=(0, 2)) + floor for each in (changes, np.diff(changes, axis=0, prepend=0))
    )
    return Tuning(
        horizon, ending, sizes * reach, regulator.gains(horizon), inverse, bool(growth > STABLE), needed + model.delay,
        most_growth, regulator.linear, speeds, accelerations, np.array(rests),
    )  # fmt: skip


def _sizes(model: Model) -> Array:
    """How large each named state gets. Those of delay lines are their signals'."""
    sizes = np.abs(as_wired(model).state_with(explore(model)[1], model.interface.inputs.half_span))
    return np.where(sizes > 0, sizes, 1)
