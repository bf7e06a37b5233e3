"""What the record keeps about noise with no density, so that its report needs no recording."""

from npopt.settings.stored import Stored


class FileFacts(Stored):
    """`power_db` is over equal stretches, against the training part's. Only the loudest `bursts` are listed.

    Each is a first sample, a number of samples, and its dB over its neighbourhood.
    """

    name: str
    read_as: str
    samples: int
    power_db: tuple[float | None, ...]
    burst_count: int
    burst_share: float
    bursts: tuple[tuple[int, int, float], ...]


class NoiseFacts(Stored):
    """`classical` is the kind of detector that ΔP_D refers to. `model` gives the analytic objective.

    Each point of `tail` is a whitened power, and the shares of cells above it in the search part and in the model.
    `misfit` is the greatest gap between those two distributions.
    """

    classical: str
    lowest_pfa: float
    model: str
    misfit: float
    tail: tuple[tuple[float, float, float], ...]
    spectrum_db: tuple[float, ...]
    augmentation: str
    files: tuple[FileFacts, ...] = ()

    def cautions(self) -> list[str]:
        return [
            f"{file.name} has bursts ({file.burst_count:_}) in {file.burst_share:.2%} of its samples, the loudest "
            f"{file.bursts[0][2]:.0f} dB over its neighbourhood at sample {file.bursts[0][0]:_}. They count as noise. "
            "If they are signals, annotate them in SigMF, which leaves them out."
            for file in self.files
            if file.bursts
        ]
