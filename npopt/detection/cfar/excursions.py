"""Tell, from the power of successive cells along a recording, where it dips or rises and whether it comes back.

Everything here works on levels. A cell's level is the cube root of its power, which is close to normal in Gaussian
noise (the Wilson-Hilferty approximation). Its standard deviation as a share of its mean is the `scatter`, and every
test is in units of that, so one set of rules serves cells of any size.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from npopt.core.arrays import Array

# The level before a cell is taken from the mean of the recent cells and the median of a longer history.
RECENT_CELLS, HISTORY_CELLS = 32, 64
# A dip is a window of one of these lengths that lies this many standard errors below the level before it.
DIP_WINDOWS, DIP_DEVIATIONS = (2, 4, 8, 16, RECENT_CELLS), 4.5
# A rise is judged on its first cells. One that is weaker than this many times the scatter might be the end of a dip
# too shallow to be noticed.
RISE_CELLS, LEAST_RISE = 16, 2.5
# A rise is followed to its end if this many of its first cells alarm, and any run of alarms is if it is this long.
RISE_ALARMS, LONG_RUN_ALARMS = 4, 8
# A dip has ended once the level has been back for this share of the time since it began. Otherwise the "dip" is the
# noise, and what came before it was a signal.
DIP_RETURN_SHARE = 0.5
# A rise ends after a far smaller share, since it may be signals with little room between them. Cells below the former
# level count for less, since they may be a dip in a new level.
RISE_RETURN_SHARE, RISE_UNDERSHOOT_SHARE = 0.02, 0.2
# A fade-in is sought in steps of these lengths, and followed this far.
FADE_STEPS, LONGEST_FADE_CELLS = (8, 16, 32, 64, 128), 4096
# So many cells of one level in a row come from a receiver that gives no samples.
DEAD_CELLS = 8
SCATTER_LAG_CELLS, SHORTEST_WINDOW_CELLS = 16, 4
NO_END = -1


def levels_of(lengths: Array) -> Array:
    """The level of each cell, from the length of its vector of samples."""
    return np.asarray(np.square(np.cbrt(lengths), dtype=float))


def scatter_of(levels: Array, cell_features: int) -> float:
    """The scatter of these successive cells, or that of Gaussian noise if that is more.

    It comes from the quarter of all pairs that differ least, so signals and changes of gain hardly affect it.
    """
    gaussian = math.sqrt(2 / (9 * cell_features)) / (1 - 2 / (9 * cell_features))
    first, second = levels[:-SCATTER_LAG_CELLS], levels[SCATTER_LAG_CELLS:]
    if len(first) < HISTORY_CELLS:
        return gaussian
    differences = np.abs(first - second) / (first + second + 1e-300)
    return max(gaussian, math.sqrt(2) * float(np.quantile(differences, 0.25) / special.ndtri(0.625)))


def _median(values: Array) -> Array:
    """The upper median along the last axis. `np.median` takes several times as long on short rows."""
    return np.sort(values)[..., values.shape[-1] // 2]


def _means(levels: Array, window: int) -> Array:
    """The mean of every whole window."""
    sums = np.concatenate([[0.0], levels]).cumsum()
    return np.asarray((sums[window:] - sums[:-window]) / window)


def steady_history(levels: Array) -> Array:
    """A constant history at the median level of the last cells, for use when the earlier levels no longer count."""
    return np.full(HISTORY_CELLS, _median(levels[-RECENT_CELLS:]))


def levels_before(accepted: Array, places: Array) -> Array:
    """The noise's level just before each cell. The mean follows a drift closely, and the median ignores spikes.

    `accepted` has the levels that are taken for noise. The history of a cell starts at its place among them.
    """
    medians = _median(sliding_window_view(accepted, HISTORY_CELLS)[places[::HISTORY_CELLS]])
    means = _means(accepted[HISTORY_CELLS - RECENT_CELLS :], RECENT_CELLS)[places]
    return np.asarray(np.minimum(means, medians.repeat(HISTORY_CELLS)[: len(places)]))


def first_dip(levels: Array, before: Array, scatter: float) -> int:
    """The index of the first cell at which a dip begins, or len(`before`) if none does. `levels` runs on past it."""
    sums, first = np.concatenate([[0.0], levels]).cumsum(), len(before)
    for window in DIP_WINDOWS:
        least = window * (1 - DIP_DEVIATIONS * scatter * math.sqrt(1 / window + 1 / RECENT_CELLS))
        if least > 0 and (count := min(first, len(sums) - window)) > 0:
            dips = sums[window : window + count] - sums[:count] < least * before[:count]
            first = at if dips[at := int(dips.argmax())] else first
    return first


def dip_bottom(levels: Array) -> tuple[int, float]:
    """The position and the level of the deepest point of a dip that begins at the first of these cells."""
    means = _means(levels[:RECENT_CELLS], min(4, len(levels)))
    return int(means.argmin()), float(means.min())


def dead_cells(levels: Array) -> int:
    """How many of the first cells have one and the same level, if that is too many for noise."""
    differs = np.abs(levels - levels[0]) > 1e-4 * levels[0]
    count = int(differs.argmax()) if differs.any() else len(levels)
    return count if count >= DEAD_CELLS else 0


def _ends(is_back: Array, credits: Array, last_cells: Array | None) -> Array:
    """For each line, the index at which the level has come back for good, or `NO_END`.

    Cells that are back earn `credits`. The end is the start of the run in which those first catch up with the time
    passed. If the capture stops here, at `last_cells`, it is enough that the level is back shortly before that.
    """
    passed = np.arange(1, credits.shape[1] + 1)
    caught_up = credits.cumsum(axis=1) >= passed
    has_ended, reach = caught_up.any(axis=1), caught_up.argmax(axis=1)
    if last_cells is not None:
        last_back = np.max(is_back * passed, axis=1, initial=0) - 1
        reach = np.where(has_ended, reach, last_back)
        has_ended |= last_back > np.maximum(last_cells - DEAD_CELLS, -1)
    away = (credits == 0) & (passed <= reach[:, None])
    return np.where(has_ended, np.max(away * passed, axis=1, initial=0), NO_END)


def dip_end(levels: Array, before: float, bottom: float, scatter: float, reaches_capture_end: bool) -> int:
    """How many of these cells pass before the level is back at `before` or above it, or `NO_END`."""
    if len(levels) < RECENT_CELLS:
        return NO_END
    # After a deep dip the gain may be a little lower. That is then judged as a dip of its own.
    least = before * min(1 - 0.6 * scatter, max((bottom / before) ** 0.25, 0.7))
    is_back = _means(levels, RECENT_CELLS)[None] >= least
    last_cell = np.array(len(levels) - RECENT_CELLS) if reaches_capture_end else None
    return int(_ends(is_back, is_back / DIP_RETURN_SHARE, last_cell)[0])


def are_rises(levels: Array, starts: Array, before: Array, scatter: float) -> Array:
    """Whether most of the cells from each start on lie well above the level before it."""
    following = levels.take(starts[:, None] + np.arange(RISE_CELLS), mode="clip")
    return np.asarray(_median(following) > before * (1 + LEAST_RISE * scatter))


def first_runs(alarms: Array, are_risen: Array, hold: int) -> tuple[Array, Array]:
    """How many alarms in a row each line starts with, and whether it is a signal that must be followed to its end."""
    runs = np.logical_and.accumulate(alarms, axis=1).sum(axis=1)
    return runs, (runs >= min(LONG_RUN_ALARMS, hold + 1)) | (are_risen & (alarms.sum(axis=1) >= RISE_ALARMS))


def rise_ends(levels: Array, before: Array, scatter: float, reaches_capture_end: bool = False) -> Array:
    """For each line of levels, how many cells pass before the level is back at its `before`, or `NO_END`."""
    (lines, cells), before = levels.shape, before[:, None]
    ratios = np.maximum(_median(levels[:, :RISE_CELLS])[:, None] / (before + 1e-300), 1 + scatter)
    # The window is just long enough to tell the two levels apart, so short gaps between strong bursts count.
    windows = np.ceil((12 * scatter / np.log(ratios)) ** 2).clip(SHORTEST_WINDOW_CELLS, HISTORY_CELLS).astype(int)
    line, at = np.arange(lines), np.arange(cells)

    def window_on(values: Array) -> Array:
        """Each value's successor one window later, or the last of its line."""
        padded = np.concatenate([values, values[:, -1:].repeat(HISTORY_CELLS, axis=1)], axis=1)
        return np.asarray(sliding_window_view(padded, cells, axis=1)[line, windows[:, 0]])

    sums, is_cut = np.column_stack([np.zeros(lines), levels.cumsum(axis=1)]), at > cells - windows
    means, margins = (window_on(sums) - sums[:, :-1]) / windows, 1 + scatter * (3 / np.sqrt(windows) + 0.3)
    # Over a long and strong burst, the noise may have drifted up by a little.
    is_down = (means < before * np.maximum(margins, ratios**0.25)) | is_cut
    # A rise that is still climbing has not come back.
    is_down &= (at >= is_down[:, :RISE_CELLS].argmin(axis=1, keepdims=True)) & ~is_cut
    is_back = is_down & (means > before / margins)
    # A long window that overlaps a deep dip can have the former level by accident, but two in a row hardly do.
    is_back &= window_on(is_back | is_cut) | (windows == SHORTEST_WINDOW_CELLS)
    credits = np.where(is_back, 1 / RISE_RETURN_SHARE, is_down / RISE_UNDERSHOOT_SHARE)
    return _ends(is_back, credits, cells - windows[:, 0] if reaches_capture_end else None)


def unsettled_cells(levels: Array, scatter: float, reference_cells: int) -> int:
    """How many of the first cells are unfit for a reference, because they are dead, in a fade-in or in a dip."""
    start = dead_cells(levels)

    def climbs(step: int, count: int) -> Array:
        """By how many standard errors the level climbs in each of the next steps, or zeros past the last cell."""
        if len(ahead := levels[start : start + (count + 1) * step]) < (count + 1) * step:
            return np.zeros(count)
        return np.diff(np.log(_median(ahead.reshape(-1, step)) + 1e-300)) / (scatter * math.sqrt(math.pi / step))

    def is_fade_in(step: int) -> bool:
        """Whether the level climbs in both of the next two steps. A burst climbs in only one."""
        return bool((both := climbs(step, 2)).sum() > 4 and both.min() > both.sum() / 5)

    # In the very first cells, one step is enough.
    start += FADE_STEPS[0] * bool(climbs(FADE_STEPS[0], 1)[0] > 4)
    while step := next(filter(is_fade_in, FADE_STEPS), 0):
        start += step
        while climbs(step, 1)[0] > 1:
            start += step
    if len(head := levels[start : start + 2 * reference_cells]) < 4:
        return start
    dips = np.flatnonzero(_means(head, 4)[:reference_cells] < _median(head) * (1 - 2.5 * scatter))
    return start + int(dips[-1]) + 4 if len(dips) else start
