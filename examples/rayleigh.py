"""A scenario of your own: the envelopes of n pulses, after a receiver that discards phase."""

import numpy as np


class FadingEnvelopes:
    """Each envelope is Rayleigh. A target raises the power of the first half of the pulses only."""

    classical_name = "envelope sum"  # optional, like classical_score

    def __init__(self, n=8):
        self.features = n
        self.lit = np.arange(n) < n // 2

    def power(self, snr):
        # snr is linear, and 0 means noise alone. The factor 2 makes it the mean over all the pulses.
        return 1 + 2 * snr * self.lit

    def sample(self, rows, snr, rng):
        """[rows, features] of independent rows, drawn with rng alone."""
        return np.sqrt(self.power(snr) * rng.standard_exponential((rows, self.features)))

    def log_density(self, z, snr):
        """[rows]: the log of the density of each row, and -inf where it is zero."""
        power = self.power(snr)
        with np.errstate(divide="ignore"):
            return (np.log(2 * np.maximum(z, 0) / power) - z**2 / power).sum(axis=1)

    def classical_score(self, z):
        return z.sum(axis=1)
