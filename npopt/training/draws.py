"""The random draws of training. They depend on the seed alone, so every point can share them."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from npopt.core.arrays import Array, aligned_zeros
from npopt.core.seeds import generator, stage_seeds
from npopt.core.units import linear
from npopt.scenarios.base import Scenario
from npopt.settings.space import Point
from npopt.settings.study import Settings, Training

CHUNK_VALUES = 1 << 18
SCALING_ROWS = 2048
# A user's scenario draws at one SNR a call, so a spread takes this many calls, each at a random SNR in its stretch.
SPREAD_CALLS = 32
# Every round of a search has the same seeds, so a worker keeps the draws of this many, up to this size each.
KEPT_SEEDS, KEPT_BYTES = 2, 80_000_000


class Draws(NamedTuple):
    """The random values of some training steps, from which each point makes its own rows.

    A row is `noise`, plus `signal` times the point's amplitude when its uniform is under the H1 share.
    The shapes are [steps, rows], [steps, rows, features] and [1 or points, steps, rows, features].
    All are contiguous float32.
    """

    uniforms: Array
    noise: Array
    signal: Array

    def cut(self, counts: Sequence[int]) -> Iterator[Draws]:
        """Split the draws into views of `counts` steps. They are contiguous only if all points share one signal."""
        for start, stop in pairwise(accumulate(counts, initial=0)):
            yield Draws(self.uniforms[start:stop], self.noise[start:stop], self.signal[:, start:stop])


@lru_cache(maxsize=KEPT_SEEDS)
def _kept(_scenario: Scenario, _training: Training, _seed: int) -> list[Draws]:
    """The list in which a seed's draws are kept. It is empty until they have all been drawn."""
    return []


class Source:
    """Makes the training draws of one seed for several points."""

    def __init__(self, settings: Settings, scenario: Scenario, points: Sequence[Point], seed: int) -> None:
        self.whole, self.points, self.training, self.seed = scenario, points, settings.training, seed
        self.scenario = scenario.cell
        self._comes_again = seed in stage_seeds(settings.seed, "search", KEPT_SEEDS) and not settings.is_one_point
        self._snrs = linear([point.tsnr_db for point in points])
        self.spreads_db = np.array([settings.spread_db_at(point) for point in points])
        self._gains = np.sqrt(self._snrs) if self.scenario.adds_signal else np.ones(len(points))
        self.amplitudes = self._gains if scenario.front_end.is_identity else np.ones(len(points))

    def _rows(self, count: int, *labels: object, offsets_db: Array | None = None) -> tuple[Array, Array]:
        """Noise and signal as the network sees them. Behind a front end, the signal is what H1 adds to its inputs.

        A curriculum gives each row one of the `offsets_db` from the TSNR.
        """
        front = self.whole.front_end
        cells = self.whole.noise_cells(count, generator(self.seed, "noise", *labels))
        noise = np.ascontiguousarray(cells.tested)
        signal = self._signal(noise, labels, offsets_db)
        if front.is_identity:
            return noise, signal
        context = front.context(cells.reference)
        h0, differences = front.combine(noise, context), np.empty((len(self.points), count, front.features), np.float32)
        for at, gain in enumerate(self._gains.tolist()):
            np.subtract(front.combine(noise + gain * signal[at % len(signal)], context), h0, out=differences[at])
        return h0, differences

    def _signal(self, noise: Array, labels: tuple[object, ...], schedule_db: Array | None) -> Array:
        count = len(noise)
        if not self.scenario.adds_signal:
            # A user's scenario draws at one SNR a call, so its curriculum moves on with each chunk of steps.
            snrs = self._snrs * (1.0 if schedule_db is None else linear(schedule_db.mean()))
            pairs = zip(snrs.tolist(), self.spreads_db.tolist(), strict=True)
            return np.asarray(np.stack([self._h1(count, snr, spread_db, labels) for snr, spread_db in pairs]) - noise)
        signal = self.scenario.signal(count, generator(self.seed, "signal", *labels))[None]
        if self.spreads_db.any():
            spreads_db = self.spreads_db if np.ptp(self.spreads_db) else self.spreads_db[:1]
            offsets_db = spreads_db[:, None] * generator(self.seed, "spread", *labels).uniform(-0.5, 0.5, count)
            signal = signal * np.sqrt(linear(offsets_db), dtype=np.float32)[..., None]
        return signal if schedule_db is None else signal * np.sqrt(linear(schedule_db), dtype=np.float32)[:, None]

    def _h1(self, count: int, snr: float, spread_db: float, labels: tuple[object, ...]) -> Array:
        rng = generator(self.seed, "signal", *labels)
        if not spread_db:
            return self.scenario.sample(count, snr, rng)
        snrs = snr * linear(spread_db * ((np.arange(SPREAD_CALLS) + rng.random(SPREAD_CALLS)) / SPREAD_CALLS - 0.5))
        rows = np.concatenate([self.scenario.sample(-(-count // SPREAD_CALLS), each, rng) for each in snrs.tolist()])
        return rows[rng.permutation(len(rows))[:count]]

    def input_scales(self) -> Array:
        """The factors, [points, features], that bring each input to unit power over the mixture of H0 and H1."""
        noise, signal = self._rows(SCALING_ROWS, "scaling")
        h0_power = np.mean(np.square(noise), axis=0, dtype=float)
        scales = []
        for index, (amplitude, point) in enumerate(zip(self.amplitudes, self.points, strict=True)):
            h1_power = np.mean(np.square(noise + amplitude * signal[index % len(signal)]), axis=0)
            power = (1 - point.p_h1) * h0_power + point.p_h1 * h1_power
            scales.append(np.where(power > 0, power, 1.0) ** -0.5)
        return np.array(scales)

    def chunk_steps(self) -> list[int]:
        batch, total = self.training.batch_size, self.training.steps
        stride = max(CHUNK_VALUES // (batch * max(self.whole.front_end.features, self.whole.features // 4, 16)), 1)
        return [min(stride, total - start) for start in range(0, total, stride)]

    def chunks(self) -> Iterator[Draws]:
        """The draws of all the steps of training, a few steps at a time. They must not be changed."""
        return kept.cut(self.chunk_steps()) if (kept := self.kept()) else self._drawn()

    def kept(self) -> Draws | None:
        """The draws of all the steps at once, or None unless they serve every point of every round and can be kept."""
        follows_points = not (self.scenario.adds_signal and self.whole.front_end.is_identity) or self.spreads_db.any()
        shape = self.training.steps, self.training.batch_size, self.whole.features
        # Noise and signal, in float32.
        if follows_points or not self._comes_again or 8 * math.prod(shape) > KEPT_BYTES:
            return None
        if not (kept := _kept(self.whole, self.training, self.seed)):
            whole = Draws(*(aligned_zeros(math.prod(own)).reshape(own) for own in (shape[:2], shape, (1, *shape))))
            for place, drawn in zip(whole.cut(self.chunk_steps()), self._drawn(), strict=True):
                for array, values in zip(place, drawn, strict=True):
                    array[:] = values
            kept.append(whole)
        return kept[0]

    def _drawn(self) -> Iterator[Draws]:
        batch, counts = self.training.batch_size, self.chunk_steps()
        for uniforms, noise, signal in self._fixed(counts) if self.training.samples else self._fresh(counts):
            shape = (-1, batch, noise.shape[-1])
            arrays = uniforms.reshape(-1, batch), noise.reshape(shape), signal.reshape(len(signal), *shape)
            yield Draws(*(np.ascontiguousarray(array, dtype=np.float32) for array in arrays))

    def _fresh(self, counts: list[int]) -> Iterator[tuple[Array, Array, Array]]:
        batch, rng = self.training.batch_size, generator(self.seed, "lots")
        schedule_db, shares = self.training.snr_schedule_db, np.linspace(0, 1, self.training.steps)
        for index, (start, stop) in enumerate(pairwise(accumulate(counts, initial=0))):
            steps, offsets_db = stop - start, None
            if schedule_db:
                offsets_db = np.interp(shares[start:stop], np.linspace(0, 1, len(schedule_db)), schedule_db).repeat(
                    batch
                )
            # Evenly spaced uniforms give each batch its share of H1 to within one row.
            yield (
                (np.arange(batch) + rng.random((steps, 1))) / batch,
                *self._rows(steps * batch, index, offsets_db=offsets_db),
            )

    def _fixed(self, counts: list[int]) -> Iterator[tuple[Array, Array, Array]]:
        """One training set, gone through in a new order on each pass."""
        size, rng = self.training.samples or 0, generator(self.seed, "lots")
        uniforms, (noise, signal) = (np.arange(size) + rng.random()) / size, self._rows(size, "set")
        queue = np.empty(0, dtype=int)
        for steps in counts:
            wanted = steps * self.training.batch_size
            passes = [rng.permutation(size) for _ in range(len(queue), wanted, size)]
            rows, queue = np.split(np.concatenate([queue, *passes]) if passes else queue, [wanted])
            yield uniforms[rows], noise[rows], signal[:, rows]
