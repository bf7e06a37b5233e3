"""P_D over a grid of SNRs."""

from collections.abc import Callable, Sequence

from npopt.core.shares import nth_part
from npopt.measurement.bench import Bench, Reading
from npopt.measurement.roc import Scorer


def over_snrs(
    bench_at: Callable[[float], Bench], score: Scorer, snrs_db: Sequence[float], may_jump: bool
) -> list[Reading]:
    """One threshold serves every SNR at which it is precise enough, since finding it is most of the work."""
    readings: list[Reading] = []
    for at, snr_db in enumerate(snrs_db):
        bench = bench_at(snr_db)
        with nth_part(at, len(snrs_db)):
            readings.append((readings and bench.reuse(score, readings[-1])) or bench.measure(score, may_jump=may_jump))
    return readings
