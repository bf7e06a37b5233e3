"""Measure scorers at one operating point, spending samples until the interval is narrow enough."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npopt.core.arrays import Array, chunks
from npopt.core.intervals import Z95, Estimate
from npopt.core.seeds import generator
from npopt.measurement.roc import Calibration, NullScores, Scorer, calibrate, pooled
from npopt.measurement.samplers.gates import Gates
from npopt.measurement.samplers.mixture import Mixture
from npopt.measurement.samplers.refinement import refine
from npopt.measurement.samplers.splitting import Scouts, levels, scouted_error, split
from npopt.measurement.samplers.strata import outliers
from npopt.measurement.samplers.walk import walk_for
from npopt.measurement.samplers.white import white_noise
from npopt.scenarios.base import Scenario, linear

# Past this relative error in P_FA, a handful of samples decide the threshold and their spread says little.
TRUSTED_ERROR = 0.2
KEPT_VALUES = 20_000_000
POPULATION_VALUES = 4_000_000
# The most random values that one method may draw for one scorer: about 15 s of a core.
BUDGET_VALUES = 1_500_000_000
BUDGET_ROWS = 20_000_000


@dataclass(frozen=True)
class Reading:
    pd: Estimate
    calibration: Calibration


def optimal_scorer(scenario: Scenario, snr_db: float) -> Scorer:
    """The log likelihood ratio, rounded so that the values of an atom tie exactly."""
    snr = float(linear(snr_db))

    def score(z: Array) -> Array:
        with np.errstate(invalid="ignore"):
            ratio = scenario.log_likelihood_ratio(z.astype(np.float64), snr)
        # NaN is a row that neither hypothesis can produce.
        return np.where(np.isnan(ratio), -np.inf, np.round(ratio, 10))

    return score


def h1_pieces(scenario: Scenario, snr_db: float, rows: int, rng: np.random.Generator) -> Iterator[Array]:
    snr = float(linear(snr_db))
    for piece in chunks(rows, scenario.features):
        yield scenario.sample(piece.stop - piece.start, snr, rng).astype(np.float32, copy=False)


def ascending_scores(score: Scorer, pieces: Iterable[Array]) -> Array:
    return np.sort(np.concatenate([score(z) for z in pieces]))


def weighted_scores(score: Scorer, pieces: Iterable[tuple[Array, Array]]) -> NullScores:
    scores, weights = map(np.concatenate, zip(*((score(z), w) for z, w in pieces), strict=True))
    return NullScores(scores, weights, len(scores))


class Bench:
    """Every scorer measured on one bench starts from the same `samples` rows, half for each hypothesis."""

    def __init__(
        self, scenario: Scenario, pfa: float, snr_db: float, samples: int, precision: float, seed: int
    ) -> None:
        self.scenario, self.pfa, self.snr_db, self.seed = scenario, pfa, snr_db, seed
        self.rows, self.precision = samples // 2, precision
        # Enough that counting under H1 takes a quarter of the allowed variance at most.
        self._h1_rows = max(self.rows, math.ceil((Z95 / precision) ** 2))
        self.mixture = Mixture(scenario, pfa, float(linear(snr_db)))
        self.walk = walk_for(scenario, generator(seed, "walk"))
        self._budget_rows = min(BUDGET_VALUES // scenario.features, BUDGET_ROWS)
        self._kept: tuple[list[tuple[Array, Array]], list[Array]] | None = None

    def keep_samples(self) -> "Bench":
        """Hold the first samples in memory, where they fit, for a bench that will serve many scorers."""
        if (self.rows + self._h1_rows) * self.scenario.features <= KEPT_VALUES:
            self._kept = list(self._h0(self.rows)), list(self._h1())
        return self

    def _h0(self, rows: int) -> Iterable[tuple[Array, Array]]:
        if self._kept and rows == self.rows:
            return self._kept[0]
        return self.mixture.draw(rows, generator(self.seed, "h0", rows))

    def _h1(self) -> Iterable[Array]:
        if self._kept:
            return self._kept[1]
        return h1_pieces(self.scenario, self.snr_db, self._h1_rows, generator(self.seed, "h1"))

    def measure(self, score: Scorer, pfa_error: float = TRUSTED_ERROR, may_jump: bool = False) -> Reading:
        """P_D within the bench's precision, at a P_FA within the relative standard error `pfa_error`.

        If the budget runs out first, the intervals are wider, and say so. `may_jump` is for a score that is not
        known to be continuous, and so may hide alarms behind a gate.
        """
        h1 = ascending_scores(score, self._h1())

        def shortfall(candidate: Calibration) -> float:
            """How many times as many samples under H0 the precision needs."""
            near, far = (sum(candidate.threshold_errors(h1, k * Z95)) / 2 for k in (1, 2))
            # One threshold in twenty errs by more than its interval. If P_D is a cliff, that one finds flat
            # ground and looks precise, and stopping there at any of several looks would spoil the coverage.
            width = max(near, far / 3) / (0.85 * self.precision)
            return max(width, candidate.relative_error / pfa_error) ** 2

        count = min(max(self.rows // 100, 250), self._population())
        _, scouts = split(score, self.walk, self.pfa, count, generator(self.seed, "scouts"))
        first = weighted_scores(score, self._h0(self.rows))

        def by_mixture(scouts: Scouts, is_last_resort: bool = False) -> Calibration:
            calibration = self._checked(score, first, scouts)
            needed = shortfall(calibration)
            nearly_enough = needed <= 4 and calibration.relative_error <= TRUSTED_ERROR
            if needed <= 1 or not (nearly_enough or is_last_resort):
                return calibration
            rows = math.ceil(1.5 * needed * self.rows) if nearly_enough else self._budget_rows // 4
            return self._checked(score, weighted_scores(score, self._h0(rows)), scouts)

        gates = Gates(score, self.mixture, float(linear(self.snr_db)), scouts, generator(self.seed, "gates"))
        if may_jump and gates.hide_alarms():
            calibration = gates.measure(calibrate(first, self.pfa), by_mixture, shortfall)
            return Reading(calibration.pd(h1), calibration)
        calibration = by_mixture(scouts)
        if shortfall(calibration) > 1:
            calibration = self._by_splitting(score, shortfall)
        if shortfall(calibration) > 1 and calibration.null.unseen:
            # Splitting is stuck on the highest plateau, such as that of a saturated score.
            calibration = min(calibration, by_mixture(scouts, is_last_resort=True), key=shortfall)
        return Reading(calibration.pd(h1), calibration)

    def explore(self, score: Scorer, pfa: float, runs: int) -> NullScores:
        """Scores under H0 that are equally good at every P_FA down to `pfa`."""
        rng = generator(self.seed, "explore")
        return pooled([split(score, self.walk, pfa, self._population(), rng)[0] for _ in range(runs)])

    def _checked(self, score: Scorer, null: NullScores, scouts: Scouts) -> Calibration:
        """The mixture cannot see what it misses, so scouts check where the alarms are."""
        threshold, rows = null.threshold(self.pfa), null.draws
        decisions = threshold.decisions(scouts.scores)
        alarms, error = decisions > 0, 0.0
        if alarms.any():
            error = scouted_error(self.mixture.weights(scouts.z[alarms]) * decisions[alarms] / (rows * self.pfa))
        if self._outliers:
            z, true_weights, weights = self._outliers
            stakes = true_weights * threshold.decisions(score(z)) / self.pfa
            error = max(error, scouted_error(weights / (rows * self.pfa), stakes))
        return calibrate(null, self.pfa, error)

    @cached_property
    def _outliers(self) -> tuple[Array, Array, Array] | None:
        """Scouts can miss the alarms that one outlier causes, so some are planted: rows, weights, mixture weights."""
        white = white_noise(self.scenario)
        if not (white and white.is_heavy_tailed):
            return None
        z, weights = outliers(white, self.pfa, self._population(), generator(self.seed, "outliers"))
        return z, weights, self.mixture.weights(z)

    def _population(self) -> int:
        return min(POPULATION_VALUES // self.scenario.features, 2000)

    def _by_splitting(self, score: Scorer, shortfall: Callable[[Calibration], float]) -> Calibration:
        rng, depth = generator(self.seed, "splitting"), levels(self.pfa)
        particle_rows, white = depth * len(self.walk.steps), white_noise(self.scenario)
        budget = max(self._budget_rows // particle_rows, 2 * self._population())
        runs: list[NullScores] = []
        drawn, wanted = 0, 2 * self._population()
        while True:
            count = math.ceil((wanted - drawn) * self.scenario.features / POPULATION_VALUES)
            size = max((wanted - drawn) // count, self._population())
            for _ in range(count):
                run, scouts = split(score, self.walk, self.pfa, size, rng)
                runs.append(run)
            null = pooled(runs)
            drawn = null.draws
            # A run tunes its stride on its own particles. That biases it by about one particle a level,
            # however many runs are pooled, so populations are as large as memory allows.
            calibration = calibrate(null, self.pfa, depth * len(runs) / drawn)
            needed = shortfall(calibration)
            if white and (white.is_heavy_tailed or drawn * needed > budget / 4):
                # The last run alone, since an earlier one may have been refused for going astray.
                rough, own = calibrate(run, self.pfa), generator(self.seed, "refinement", drawn)
                if refined := refine(score, white, rough, size * particle_rows, scouts, shortfall, own):
                    return refined
            if needed <= 1 or wanted >= budget:
                return calibration
            wanted = min(math.ceil(drawn * min(1.15 * needed, 4)), budget)
