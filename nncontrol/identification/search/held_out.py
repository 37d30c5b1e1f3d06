"""Which rows are held out, how far ahead they are predicted, and a model's errors there."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import find_objects, label
from scipy.signal import correlate

from nncontrol.core.arrays import Array
from nncontrol.core.least_squares import NormalEquations
from nncontrol.identification.disturbances import Disturbances
from nncontrol.identification.moves import moves_of
from nncontrol.models.lagged import LaggedModel
from nncontrol.networks.search.folds import FOLDS, LEAD, Fold, Stretch, correlation_time, count_rows, liveliest, split
from nncontrol.networks.splines import Recording

_CROSS_VALIDATED = 4000  # with more measurements than this, one quarter alone is evidence enough


def telling_quarters(recordings: Sequence[Recording]) -> list[int]:
    """Those that can be held out, last first: an input moves within them, and every input moves outside them."""
    moves = np.vstack(moves_of(recordings, 0.06)) != 0  # a quarter of a slow ramp counts too

    def tells(fold: Fold) -> bool:
        held = np.concatenate([mask for *_, mask in fold.whole])
        scored = np.concatenate([mask & (np.arange(len(y)) >= lead_of(fold, y)) for _, y, mask in fold.whole])
        return bool(moves[scored].any() and np.all(moves[~held].sum(axis=0) >= 0.2 * moves.sum(axis=0).clip(1)))

    return [quarter for quarter in reversed(range(FOLDS)) if (fold := split(recordings, quarter)).held and tells(fold)]


def make_folds(recordings: Sequence[Recording], quarters: Sequence[int], dead_time: int) -> dict[int, Fold]:
    """The folds that models are chosen on, by the quarter that each holds out. Long recordings are sampled."""
    folds, outputs = {quarter: split(recordings, quarter, dead_time) for quarter in quarters}, recordings[0][1].shape[1]
    # A training piece teaches nothing until its dead time has passed.
    folds = {q: f for q, f in folds.items() if f.held and max(len(y) for _, y in f.train) > dead_time + LEAD}
    folds = folds or {FOLDS - 1: split(recordings, FOLDS - 1, dead_time)}
    if count_rows(recordings) * outputs <= _CROSS_VALIDATED:
        return folds
    quarter, fold = next(iter(folds.items()))
    given = fold.held[0].given
    rows = max(int(np.clip(200 * max(correlation_time(recordings), dead_time), 12_000, 100_000)) // outputs, 5000)
    if count_rows(fold.train) <= 1.25 * rows:
        return {quarter: fold}
    train, held = liveliest(fold.train, rows), liveliest([(stretch.u, stretch.y) for stretch in fold.held], rows)
    whole = [(u, y, np.full(len(y), out)) for part, out in ((train, False), (held, True)) for u, y in part]
    return {quarter: Fold(train, [Stretch(u, y, given) for u, y in held if len(y) > given], whole)}


def horizons_for(recordings: Sequence[Recording], fold: Fold, lags: tuple[int, ...]) -> list[int]:
    """From one sample, in equal ratios, up to about as long as the plant takes to settle."""
    settling = max(4 * (correlation_time(recordings) + max(lags)), 60)
    longest = min(settling, max(len(s.y) - s.given for s in fold.held) // 2 + 1)
    return sorted(set(np.geomspace(1, longest, 7).round().astype(int).tolist()))


def repeats_training(fold: Fold) -> bool:
    """Whether the held-out inputs are a copy of some training inputs, as in a periodic experiment."""
    probe = max((stretch.u for stretch in fold.held), key=len)[:5000]
    probe, window = probe - probe.mean(axis=0), np.ones((len(probe), 1))

    def holds_a_copy(u: Array) -> bool:
        sums, squares = (correlate(power, window, "valid") for power in (u, u**2))
        energy = (squares - sums**2 / len(probe)).sum(axis=1) * np.sum(probe**2)
        return bool(np.any(correlate(u, probe, "valid")[:, 0] > 0.98 * np.sqrt(np.maximum(energy, 1e-12))))

    return any(holds_a_copy(u) for u, _ in fold.train if len(u) >= len(probe))


def held_out_misses(model: LaggedModel, fold: Fold, horizons: Sequence[int]) -> Array:
    """The errors of its predictions, as (horizons, rows, outputs). Its disturbances are fitted to the other rows."""
    white, runs, training = Disturbances.holding(model, max(len(y) for _, y, _ in fold.whole)), [], []
    for u, y, held in fold.whole:
        given = lead_of(fold, y)
        errors = _detrended(white.errors(model, u, y, given)[given:], ~held[given:])
        training += [errors[part] for part in find_objects(label(~held[given:])[0])]
        runs += [(errors, held[given:])] * bool(held[given:].any())
    disturbances = white.fitted(training, max(horizons))
    return np.concatenate([disturbances.misses(errors, horizons)[:, held] for errors, held in runs], axis=1)


def _detrended(errors: Array, known: np.ndarray) -> Array:
    """Less the line through the ``known`` rows. A steady drift is a disturbance, and earns no model a slow pole."""
    line = np.vander(np.linspace(-1, 1, len(errors)), 2)
    return errors - line @ NormalEquations(line[known].T @ line[known], line[known].T @ errors[known]).solve()


def lead_of(fold: Fold, y: Array) -> int:
    """The first rows of a recording, which start a run and are not scored."""
    return min(fold.held[0].given, len(y) // 2)
