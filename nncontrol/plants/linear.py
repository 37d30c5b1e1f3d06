"""Linear plants: realisation, exact sampling, and their kernels."""

from dataclasses import dataclass
from functools import cached_property

import control as ct
import numpy as np
from scipy.linalg import block_diag, matrix_balance, orth, schur, solve_triangular

from nncontrol.core.arrays import Array
from nncontrol.core.errors import NNControlError
from nncontrol.core.jit import kernel


@kernel(allocates=False)
def measure(params: Array, state: Array, y: Array) -> None:
    """y = C x."""
    n = state.size
    first = params.size - y.size * n
    for i in range(y.size):
        total = 0.0
        for j in range(n):
            total += params[first + i * n + j] * state[j]
        y[i] = total


@kernel
def advance(params: Array, state: Array, u: Array, w: Array) -> None:
    """x(k+1) = A x(k) + B u(k)."""
    n, m = state.size, u.size
    following = np.empty(n)
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += params[i * n + j] * state[j]
        for j in range(m):
            total += params[n * n + i * m + j] * u[j]
        following[i] = total
    for i in range(n):
        state[i] = following[i]


@dataclass(frozen=True, eq=False)
class Sampled:
    """x(k+1) = A x(k) + B u(k − delay), y(k) = C x(k). The dead time is kept apart, since it may be long."""

    A: Array
    B: Array
    C: Array
    dt: float
    delay: int = 0

    @cached_property
    def _triangular(self) -> tuple[Array, Array, Array]:
        T, Z = schur(self.A, output="complex")
        return T, Z.conj().T @ self.B, self.C @ Z

    def at(self, z: np.ndarray) -> np.ndarray:
        """The transfer matrix at each ``z``, as (points, outputs, inputs)."""
        T, B, C = self._triangular
        identity = np.eye(len(T))
        if len(T) <= 16:
            response = C @ np.linalg.solve(z[:, None, None] * identity - T, B[None])
        else:
            response = np.array([C @ solve_triangular(point * identity - T, B, check_finite=False) for point in z])
        return response * (z.astype(complex) ** -self.delay)[:, None, None]

    def response(self, frequencies: Array) -> np.ndarray:
        """The frequency response, at frequencies in rad/s."""
        return self.at(np.exp(1j * frequencies * self.dt))

    def to_ss(self) -> ct.StateSpace:
        """A python-control system with the dead time as states."""
        system = ct.ss(self.A, self.B, self.C, 0, self.dt)
        m = self.B.shape[1]
        size = m * self.delay
        if not size:
            return system
        return system * ct.ss(np.eye(size, k=m), np.eye(size, m, k=m - size), np.eye(m, size), 0, self.dt)


def sample(model: ct.StateSpace, dt: float, fraction: float, holds_input: bool, delay: int) -> Sampled:
    """Sample with a held input that arrives ``fraction`` of a sample late.

    With ``holds_input`` the last input follows the state, and carries the feedthrough.
    """
    A, B, C, D = model.A, model.B, model.C, model.D
    n, m = B.shape
    if model.isdtime(strict=True) or not n:
        early, late = (B, 0 * B) if holds_input else (0 * B, B)
    else:
        whole = ct.c2d(model, dt)
        late = ct.c2d(model, (1 - fraction) * dt).B
        A, early = whole.A, whole.B - late
    if not holds_input:
        return Sampled(A, late, C, dt, delay)
    return Sampled(
        np.block([[A, early], [np.zeros((m, n + m))]]),
        np.vstack([late, np.eye(m)]),
        np.hstack([C, D]),
        dt,
        delay,
    )


def realise(system: ct.LTI) -> ct.StateSpace:
    """A state-space form of a transfer function of any size, without Slycot."""
    if isinstance(system, ct.StateSpace):
        realised = system.copy(name=system.name)
    else:
        p, m = system.noutputs, system.ninputs
        cells = [(i, j) for i in range(p) for j in range(m)]
        if any(len(system.num[i][j]) > len(system.den[i][j]) for i, j in cells):
            raise NNControlError("the transfer function has more zeros than poles; give a proper one")
        parts = [ct.ss(system[i, j]) for i, j in cells]
        A = block_diag(*(part.A for part in parts))
        B = np.vstack([part.B * np.eye(m)[j] for part, (_, j) in zip(parts, cells, strict=True)])
        C = np.hstack([np.eye(p)[:, [i]] * part.C for part, (i, _) in zip(parts, cells, strict=True)])
        D = np.reshape([part.D for part in parts], (p, m))
        if len(parts) > 1 and len(A):
            A, B, C = _minimal(A, B, C)
        realised = ct.ss(
            A, B, C, D, system.dt, inputs=system.input_labels, outputs=system.output_labels, name=system.name
        )
    if not all(np.isfinite(matrix).all() for matrix in (realised.A, realised.B, realised.C, realised.D)):
        raise NNControlError("the system has a coefficient that is NaN or infinite")
    return realised


def _minimal(A: Array, B: Array, C: Array) -> tuple[Array, Array, Array]:
    """Drop the repeated modes of a cell-by-cell realisation: feedback could not stabilise a hidden one."""
    A, T = matrix_balance(A)
    B, C = np.linalg.solve(T, B), C @ T
    for _ in range(2):  # what the inputs reach, then by duality what the outputs see
        basis = fresh = orth(B)
        while fresh.size and basis.shape[1] < len(A):
            moved = A @ fresh
            for _ in range(2):  # twice, against rounding
                moved -= basis @ (basis.T @ moved)
            directions, sizes, _ = np.linalg.svd(moved, full_matrices=False)
            fresh = directions[:, sizes > 1e-10 * np.linalg.norm(A)]
            basis = np.hstack([basis, fresh])
        A, B, C = (basis.T @ A @ basis).T, (C @ basis).T, (basis.T @ B).T
    return A, B, C
