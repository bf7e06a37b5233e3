"""Write sea.npy: two minutes of spiky, correlated clutter at 1 kHz, with an offset, for `recorded.toml` to study."""

import numpy as np
from scipy import signal


def drifting(rng, samples, pole):
    """Complex Gaussian noise of unit power, whose neighbours have this correlation."""
    white = rng.standard_normal((samples, 2)).view(complex)[:, 0]
    return signal.lfilter([np.sqrt((1 - abs(pole) ** 2) / 2)], [1, -pole], white)


def sea(seed, samples=120_000):
    rng = np.random.default_rng(seed)
    swell = drifting(rng, samples, 0.998).real * np.sqrt(2)
    # The crests are louder than the troughs, and move faster.
    speckle = drifting(rng, samples, 0.97) * np.exp(2j * np.pi * np.cumsum(0.05 + 0.03 * swell))
    return (40 * (np.exp(swell / 2) * speckle + 0.05 * drifting(rng, samples, 0)) + 3 - 5j).astype(np.complex64)


if __name__ == "__main__":
    np.save("sea.npy", sea(0))
    # Another stretch of the same sea, with a target 6 dB below its mean power for half a second.
    later = sea(1, 20_000)
    later[12_000:12_500] += 25 * np.exp(-2j * np.pi * 0.2 * np.arange(500))
    np.save("later.npy", later)
