"""The types of raw samples, by their SigMF names and by the names that SDR programs give them."""

import re
from typing import Any, NamedTuple

import numpy as np

from npopt.core.arrays import Array
from npopt.recordings.recording import as_samples

_SIGMF_NAME = re.compile(r"(?P<type>[cr](?:f(?:16|32|64)|[iu](?:8|16|32)))(?P<order>_le|_be)?")
# SoapySDR's and rtl_433's names, then UHD's.
_ALIASES = {"cs8": "ci8", "cs16": "ci16", "cs32": "ci32", "sc8": "ci8", "sc16": "ci16", "fc32": "cf32", "fc64": "cf64"}
# Endings that name one type only: NumPy's, GNU Radio's, then Universal Radio Hacker's, which count both parts' bits.
_ENDINGS = {"c64": "cf32", "cfile": "cf32", "complex": "cf32"}
_ENDINGS |= {"complex16s": "ci8", "complex16u": "cu8", "complex32s": "ci16", "complex32u": "cu16"}


class Datatype(NamedTuple):
    """`part` is the type of a real sample, or of I and of Q."""

    name: str
    part: np.dtype[Any]
    is_complex: bool

    @property
    def size_bytes(self) -> int:
        return self.part.itemsize * (1 + self.is_complex)

    @property
    def midscale(self) -> float:
        return np.iinfo(self.part).max / 2 if self.part.kind == "u" else 0.0

    def decode(self, content: bytes, channels: int = 1, channel: int = 0) -> Array:
        frames = np.frombuffer(content, self.part).reshape(-1, channels, 1 + self.is_complex)
        return as_samples(frames[:, channel], self.is_complex)


def datatype_named(name: str) -> Datatype | None:
    """Little-endian, unless the name says otherwise."""
    match = _SIGMF_NAME.fullmatch(_ALIASES.get(name.lower(), name.lower()))
    if not match:
        return None
    # Its import takes a tenth of a second, which other formats need not wait for.
    from sigmf.sigmffile import dtype_info

    full_name = match["type"] + ("" if match["type"].endswith("8") else match["order"] or "_le")
    facts = dtype_info(full_name)
    return Datatype(full_name, facts["component_dtype"], facts["is_complex"])


def datatype_of_ending(suffix: str) -> Datatype | None:
    ending = suffix.lower().removeprefix(".")
    return datatype_named(_ENDINGS.get(ending, ending))
