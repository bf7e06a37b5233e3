"""Named random streams. Every draw in a study descends from its seed through here."""

import hashlib

import numpy as np


def derive(seed: int, *labels: object) -> int:
    """An unrelated seed for each list of labels, small enough for any JSON reader to hold exactly."""
    text = "/".join(map(str, (seed, *labels)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6])


def generator(seed: int, *labels: object) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(derive(seed, *labels)))
