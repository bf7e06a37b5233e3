"""What npopt needs to know about a detection problem."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from npopt.classical.base import Classical, FixedThreshold
from npopt.classical.statistics import Statistic
from npopt.core.arrays import Array
from npopt.core.seeds import normals
from npopt.core.units import energy
from npopt.front_ends import Cells, FrontEnd
from npopt.scenarios.closed_forms import ClosedForm


class Scenario(ABC):
    """A detection problem. `snr` is linear, and 0 means noise alone (H0)."""

    features: int
    is_complex = False
    """Whether the features are the real parts of complex samples, followed by their imaginary parts."""
    classical_name = "energy detector"
    adds_signal = False
    """Whether an observation is noise + √snr · signal, which lets every trial of a stack share its draws."""
    statistic = Statistic()
    """The statistic that the classical CFAR detectors take of the cell under test and of each reference cell."""

    @cached_property
    def front_end(self) -> FrontEnd:
        return FrontEnd(self.features)

    @property
    def units(self) -> tuple[Array, float]:
        """The offset of each feature, and the factor, that turn a row into one of the user's own."""
        return np.zeros(self.features), 1.0

    @cached_property
    def cell(self) -> Scenario:
        """The problem of the cell under test, whose features start the row."""
        return self

    @cached_property
    def model(self) -> Scenario:
        """The scenario that theory is worked out for: this one, unless it has no density."""
        return self

    @cached_property
    def classical_detectors(self) -> dict[str, list[Classical]]:
        """The classical detectors that can be exported: each kind, in its variants."""
        kind = self.classical_name.replace(" ", "-")
        return {kind: [FixedThreshold(kind, self.classical_name, self.front_end, self.statistic)]}

    def signal(self, rows: int, rng: np.random.Generator) -> Array:
        """The signal at an SNR of 1, where `adds_signal`."""
        raise NotImplementedError

    @abstractmethod
    def sample(self, rows: int, snr: float, rng: np.random.Generator) -> Array:
        """Independent observations, [rows, features], drawn with `rng` alone."""

    def noise_cells(self, rows: int, rng: np.random.Generator) -> Cells:
        """Observations of noise alone, split as the front end splits them."""
        return self.front_end.cells(self.sample(rows, 0.0, rng))

    @abstractmethod
    def log_density(self, z: Array, snr: float) -> Array:
        """The normalised log density of each row of `z`."""

    def log_likelihood_ratio(self, z: Array, snr: float) -> Array:
        return np.asarray(self.log_density(z, snr) - self.log_density(z, 0.0))

    def closed_form(self, pfa: float) -> ClosedForm | None:
        """The exact optimal detector, if one detector is optimal at every SNR and its distribution is known."""
        return None

    def classical_score(self, z: Array) -> Array:
        """The statistic that an engineer would use in place of a network."""
        return energy(z)


class AdditiveScenario(Scenario):
    """A scenario whose signal is added to its noise, and whose noise is a known function of standard normals.

    That lets rare false alarms be explored at a cost that does not depend on the shape of the noise.
    """

    adds_signal = True
    latent_features: int

    @abstractmethod
    def noise_from(self, latent: Array) -> Array:
        """Map [rows, latent_features] standard normals to [rows, features] of noise."""

    @abstractmethod
    def signal(self, rows: int, rng: np.random.Generator) -> Array:
        """The signal at an SNR of 1."""

    def sample(self, rows: int, snr: float, rng: np.random.Generator) -> Array:
        noise = self.noise_from(normals(rng, rows, self.latent_features))
        return noise + float(snr) ** 0.5 * self.signal(rows, rng) if snr else noise
