"""Importance sampling from the fixed mixture, checked against false alarms that were found another way."""

import math

from npopt.measurement.roc import Calibration, NullScores, calibrate
from npopt.measurement.samplers.base import TRUSTED_ERROR, Exceedances, Inquiry, Sampler
from npopt.measurement.samplers.subset import blind_error

# Up to this shortfall, more of the same rows cost less than subset simulation.
MENDABLE_SHORTFALL = 4
# The shortfall is itself an estimate, and there is only one more try.
SPARE = 1.5


def _checked(inquiry: Inquiry, null: NullScores, exceedances: Exceedances) -> Calibration:
    """The mixture cannot see what it misses, so the exceedances check where the alarms are."""
    bench = inquiry.bench
    threshold, scale = null.threshold(bench.pfa), null.draws * bench.pfa
    decisions = threshold.decisions(exceedances.scores)
    alarms, error = decisions > 0, 0.0
    if alarms.any():
        error = blind_error(bench.mixture.weights(exceedances.z[alarms]) * decisions[alarms] / scale)
    if bench.outliers:
        z, true_weights, weights = bench.outliers
        stakes = true_weights * threshold.decisions(inquiry.scorer("importance sampling")(z)) / bench.pfa
        error = max(error, blind_error(weights / scale, stakes))
    return calibrate(null, bench.pfa, error)


def by_mixture(inquiry: Inquiry, exceedances: Exceedances, is_last_resort: bool = False) -> Calibration:
    bench, calibration = inquiry.bench, _checked(inquiry, inquiry.first, exceedances)
    needed = inquiry.shortfall(calibration)
    nearly_enough = needed <= MENDABLE_SHORTFALL and calibration.relative_error <= TRUSTED_ERROR
    if needed <= 1 or not (nearly_enough or is_last_resort):
        return calibration
    # A weighted row takes four densities, and so costs about four plain ones.
    rows = math.ceil(SPARE * needed * bench.rows) if nearly_enough else bench.budget_rows // 4
    inquiry.expect(rows)
    return _checked(inquiry, bench.h0_scores(inquiry.scorer("importance sampling"), rows), exceedances)


class ImportanceSampler(Sampler):
    """The cheapest, since its rows and their weights serve every scorer."""

    def applies(self) -> bool:
        return self.inquiry.calibration is None

    def estimate(self) -> Calibration:
        return by_mixture(self.inquiry, self.inquiry.exceedances)


class PlateauSampler(Sampler):
    """Many more rows of the mixture, where subset simulation is stuck on a plateau such as a saturated score's."""

    is_final = True

    def applies(self) -> bool:
        found = self.inquiry.calibration
        return bool(found and found.null.unseen and self.inquiry.falls_short)

    def estimate(self) -> Calibration | None:
        inquiry = self.inquiry
        own = by_mixture(inquiry, inquiry.exceedances, is_last_resort=True)
        return min(inquiry.calibration or own, own, key=inquiry.shortfall)
