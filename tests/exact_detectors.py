"""Scorers of 16 real Gaussian samples whose P_D is known in closed form."""

import numpy as np
import torch
from scipy import optimize
from scipy.stats import chi2, norm


def energy_pd(dof):
    return lambda pfa, snr: chi2.sf(chi2.isf(pfa, dof) / (1 + snr), dof)


def either(first, second):
    return first + second - first * second


def largest_pd(pfa, snr):
    each = -np.expm1(np.log1p(-pfa) / 16)
    return 1 - (1 - energy_pd(1)(each, snr)) ** 16


def two_modes(z):
    return torch.maximum(z[:, 1:].square().sum(1) - 26, z[:, 0].square() * 1.2)


def two_modes_pd(pfa, snr):
    def exceeds(threshold, power):
        return either(chi2.sf((threshold + 26) / power, 15), chi2.sf(threshold / 1.2 / power, 1))

    return exceeds(optimize.brentq(lambda t: np.log(exceeds(t, 1) / pfa), 0, 200), 1 + snr)


# name: (scorer, P_D from P_FA and linear SNR, an SNR in dB at which that P_D is far from 0 and 1)
DETECTORS = {
    "optimal": (lambda z: z.square().sum(1), energy_pd(16), 6.26),
    "energy of 12": (lambda z: z[:, :12].square().sum(1), energy_pd(12), 6.26),
    "largest": (lambda z: z.abs().amax(1), largest_pd, 6.26),
    "one direction": (lambda z: z[:, 0], lambda pfa, snr: norm.sf(norm.isf(pfa) / np.sqrt(1 + snr)), 12.0),
    "two modes": (two_modes, two_modes_pd, 4.0),
}
