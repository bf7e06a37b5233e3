import numpy as np
import pytest
from scipy import special

import npopt


@pytest.mark.parametrize(("shape", "cnr_db"), [(1, 20), (0.1, 50), (100, -20)])
def test_leaving_textures_out_keeps_the_whole_sum(shape, cnr_db):
    scenario = npopt.make_scenario("clutter", n=4, clutter="k", doppler="unknown", shape=shape, cnr_db=cnr_db)
    rng = np.random.default_rng(0)
    z = np.concatenate([scenario.sample(50, snr, rng) * gain for snr in (0, 3, 1e4) for gain in (0.1, 1, 5)])
    x = (z[:, :4] + 1j * z[:, 4:].astype(float)) @ scenario._basis
    steering = scenario._steering @ scenario._basis
    for snr in (1e-4, 3.0, 1e4):
        noises = np.eye(4) / scenario._precisions[:, None]
        covariances = noises[:, None] + snr * steering[:, :, None] * steering[:, None].conj()
        forms = np.einsum("ri,tdij,rj->rtd", x.conj(), np.linalg.inv(covariances), x, optimize=True).real
        growths = np.linalg.slogdet(covariances)[1] - np.linalg.slogdet(noises)[1][:, None]
        whole = special.logsumexp(scenario._log_constants[:, None] - growths - forms, axis=(1, 2)) - np.log(16)
        errors = scenario.log_density(z.astype(float), snr) - whole
        assert np.abs(errors[:100]).max() < 2e-5 and np.all(np.abs(errors) < 1e-3 + 1e-6 * np.abs(whole))
