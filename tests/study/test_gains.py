"""Which classical detector the gain is taken over."""

import numpy as np
import pytest

from npopt.core.intervals import Estimate
from npopt.study.gains import Gains
from npopt.trials.results import Curves


def counted(needed_db, kind, seed):
    return Curves(
        roc=(),
        name=kind,
        kind=kind,
        required_snr_db=Estimate.exact(needed_db),
        required_block_errors=tuple(np.random.default_rng(seed).normal(0, 0.02, 32)),
        required_for_pd=0.8,
        pfa_by_block=((0.0, Estimate.exact(0.01)),),
    )


@pytest.mark.parametrize(("rival_db", "gain_db", "over"), [(5.95, 3.0, "weighted"), (2.0, -1.0, "energy")])
def test_no_gain_is_claimed_over_a_detector_that_another_plainly_beats_on_the_final_part(rival_db, gain_db, over):
    curves = {"measured": (3.0, ""), "classical": (6.0, "weighted"), "energy": (rival_db, "energy")}
    gains = Gains({role: counted(*each, seed) for seed, (role, each) in enumerate(curves.items())}, "weighted")
    assert gains.gain_db.value == pytest.approx(gain_db) and gains.to_dict()["classical"] == over
    assert ("--classical energy" in " ".join(gains.sentences())) == (over == "energy")
