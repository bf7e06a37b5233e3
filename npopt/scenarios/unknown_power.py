"""Any scenario, when the receiver does not know its noise power.

A row is a cell under test and then its reference cells. Rows are drawn at unit power, which loses nothing, because
every detector that is measured on them must be scale-invariant.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from npopt.classical.cfar import cfar_detectors
from npopt.core.arrays import Array, chunks
from npopt.core.errors import InputError
from npopt.core.seeds import generator
from npopt.core.units import energy
from npopt.front_ends import Cells, Normalising, Reference
from npopt.scenarios.base import AdditiveScenario, Scenario
from npopt.scenarios.closed_forms import ClosedForm, EnergyDetector, RatioDetector, StudentDetector
from npopt.scenarios.gaussian import Gaussian
from npopt.scenarios.invariance import (
    Ray,
    crowded_ray,
    is_gaussian,
    log_density_over_two_peaks,
    log_direction_density,
    mixed,
    ray_of,
)

# A best test whose log ratio varies less than this at these SNRs sees nothing but the error of its own quadrature.
BLIND_SPREAD, TELLING_SNRS = 1e-2, (1.0, 100.0)

# Where the median reference cell is an interferer more often than this, the scale is sought for that case too.
RARE_CROWD = 1e-4


class Interferers(NamedTuple):
    """Each reference cell holds another target with this probability, at this linear SNR."""

    probability: float = 0.0
    snr: float = 100.0


class UnknownPower(Scenario):
    front_end: Normalising

    def __init__(self, cell: Scenario, reference_cells: int, interferers: Interferers) -> None:
        self.cell, self.reference_cells, self.interferers = cell, reference_cells, interferers
        self.features, self.is_complex = cell.features * (1 + reference_cells), cell.is_complex
        crowded = interferers.probability > 0
        # Of Gaussian noise, only the whitened energy tells anything. So too of a white Gaussian interferer in it.
        by_energy = isinstance(cell, Gaussian) or (
            not crowded and isinstance(cell, AdditiveScenario) and is_gaussian(cell, 0.0)
        )
        self.front_end = Normalising(
            cell.features,
            cell.is_complex,
            reference_cells,
            cell.statistic.whitener,
            among_interferers=crowded,
            keeps_lengths=reference_cells > 0 and (crowded or not by_energy),
            keeps_samples=reference_cells > 0 and not by_energy,
        )
        self.classical_detectors = cfar_detectors(self.front_end, cell.statistic)
        self._usual = next((variants[0] for variants in self.classical_detectors.values()), None)
        self.classical_name = self._usual.name if self._usual else f"normalised {cell.classical_name}"

    @property
    def has_cheap_ratio(self) -> bool:
        return not self.interferers.probability and is_gaussian(self.cell, 0.0) and is_gaussian(self.cell, 1.0)

    def classical_score(self, z: Array) -> Array:
        if self._usual:
            return self._usual(z)
        # Rounded, since the energy of a normalised row is the same for all.
        return np.round(self.cell.classical_score(z / np.sqrt(energy(z))[:, None] * self._usual_length), 3)

    def among(self, interferers: Interferers) -> UnknownPower:
        return unknown_power(self.cell, self.reference_cells, interferers)

    def _references(self, rows: int, rng: np.random.Generator) -> Array:
        cells = self.cell.sample(rows * self.reference_cells, 0.0, rng)
        probability = self.interferers.probability
        if probability and len(crowded := np.flatnonzero(rng.random(len(cells)) < probability)):
            cells[crowded] = self.cell.sample(len(crowded), self.interferers.snr, rng)
        return cells.reshape(rows, -1)

    def sample(self, rows: int, snr: float, rng: np.random.Generator) -> Array:
        # The reference comes first, so that one seed gives it the same draws at every SNR.
        others = [self._references(rows, rng)] if self.reference_cells and rows else []
        return np.concatenate([self.cell.sample(rows, snr, rng), *others], axis=1).reshape(rows, self.features)

    def noise_cells(self, rows: int, rng: np.random.Generator) -> Cells:
        """As the base class has it, but with no copy into whole rows, and no care for powers far from 1."""
        if not self.reference_cells:
            return super().noise_cells(rows, rng)
        samples, whitener = self._references(rows, rng).astype(np.float32, copy=False), self.front_end.whitener
        cells = samples.reshape(-1, self.cell.features)
        lengths = np.sqrt(energy(cells if whitener is None else cells @ whitener)).reshape(rows, -1)
        return Cells(self.cell.sample(rows, 0.0, rng), Reference(lengths, samples))

    def log_density(self, z: Array, snr: float) -> Array:
        tested, others = z[:, : self.cell.features], z[:, self.cell.features :].reshape(-1, self.cell.features)
        if not self.reference_cells:
            return self.cell.log_density(tested, snr)
        densities = self.cell.log_density(others, 0.0)
        if self.interferers.probability:
            densities = mixed(
                densities, self.cell.log_density(others, self.interferers.snr), self.interferers.probability
            )
        return np.asarray(self.cell.log_density(tested, snr) + densities.reshape(len(z), -1).sum(axis=1))

    @cached_property
    def _usual_length(self) -> float:
        return float(np.sqrt(np.median(energy(self.cell.sample(1001, 0.0, generator(0, "length")).astype(float)))))

    def log_likelihood_ratio(self, z: Array, snr: float) -> Array:
        """The log likelihood ratio of the best scale-invariant test."""
        return np.concatenate([self._invariant_ratio(z[piece].astype(float), snr) for piece in chunks(*z.shape)])

    def _invariant_ratio(self, z: Array, snr: float) -> Array:
        cell, (probability, interferer_snr) = self.cell, self.interferers
        cells = z.reshape(len(z), -1, cell.features)
        lengths = np.sqrt(np.einsum("ijk,ijk->ij", cells, cells))[:, 1 if self.reference_cells else 0 :]
        # The search for the scale starts from the median reference cell, which is seldom an interferer.
        middle = np.quantile(lengths, 0.5, axis=1, method="lower")
        cells = cells * (self._usual_length / (middle + 1e-300))[:, None, None]
        if probability:
            reference: Ray | None = crowded_ray(cell, cells[:, 1:], probability, interferer_snr)
        else:
            reference = ray_of(cell, cells[:, 1:], 0.0, summed=True) if self.reference_cells else None

        def direction_density(at_snr: float) -> Array:
            tested = ray_of(cell, cells[:, :1], at_snr)

            def log_density(rows: Array, factors: Array) -> Array:
                if not reference:
                    return tested(rows, factors)[:, 0]
                others = reference(rows, factors)
                return np.asarray(tested(rows, factors)[:, 0] + others @ np.ones(others.shape[1]))

            if probability and special.bdtrc(self.reference_cells // 2, self.reference_cells, probability) > RARE_CROWD:
                return log_density_over_two_peaks(log_density, len(z), self.features, math.log1p(interferer_snr) / 2)
            return log_direction_density(log_density, len(z), self.features)

        return np.asarray(direction_density(snr) - direction_density(0.0))

    def closed_form(self, pfa: float) -> ClosedForm | None:
        form = None if self.interferers.probability else self.cell.closed_form(pfa)
        if isinstance(form, EnergyDetector):
            return RatioDetector(form.dof, self.features - form.dof, pfa, form.gain)
        return StudentDetector(self.features, pfa, form.gain) if form else None

    def refuse_if_blind(self) -> None:
        """Refuse a problem with no reference cells whose signal changes only the row's power, and not its direction."""
        if self.reference_cells:
            return
        rows = (self.sample(256, snr, generator(0, "blind")) for snr in TELLING_SNRS)
        if all(np.ptp(self.log_likelihood_ratio(z, s)) < BLIND_SPREAD for z, s in zip(rows, TELLING_SNRS, strict=True)):
            raise InputError(
                'With noise_power = "unknown" and no reference cells, no detector can do better than chance here: the '
                "signal changes nothing but the row's power, and so looks like louder noise. Give it noise to compare "
                "with, as in scenario.reference = 16."
            )


class LatentUnknownPower(UnknownPower, AdditiveScenario):
    """Unknown power in noise that is a known function of normals. One more decides each reference cell's interferer."""

    def __init__(self, cell: AdditiveScenario, reference_cells: int, interferers: Interferers) -> None:
        super().__init__(cell, reference_cells, interferers)
        self._additive = cell
        self._noise_features = cell.latent_features * (1 + reference_cells)
        self.latent_features = self._noise_features + reference_cells * (interferers.probability > 0)

    def noise_from(self, latent: Array) -> Array:
        noise = self._additive.noise_from(latent[:, : self._noise_features].reshape(-1, self._additive.latent_features))
        if probability := self.interferers.probability:
            gains = np.ones((len(latent), 1 + self.reference_cells), np.float32)
            is_crowded = latent[:, self._noise_features :] < special.ndtri(probability)
            gains[:, 1:][is_crowded] = (1 + self.interferers.snr) ** 0.5
            noise = noise * gains.reshape(-1, 1)
        return noise.reshape(len(latent), self.features)

    def signal(self, rows: int, rng: np.random.Generator) -> Array:
        return np.pad(self.cell.signal(rows, rng), ((0, 0), (0, self.features - self.cell.features)))


def unknown_power(cell: Scenario, reference_cells: int, interferers: Interferers) -> UnknownPower:
    if isinstance(cell, Gaussian) or (isinstance(cell, AdditiveScenario) and not interferers.probability):
        return LatentUnknownPower(cell, reference_cells, interferers)
    return UnknownPower(cell, reference_cells, interferers)
