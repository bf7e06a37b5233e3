"""WAV and RF64. Two channels are I and Q.

libsndfile reads the format and decodes the samples. The chunks are found here, because it refuses a file with many
`data` chunks, and it passes over a length that is wrong without a word.
"""

import io
import re
import struct
from typing import IO, Any

import numpy as np
import soundfile

from npopt.core.arrays import Array
from npopt.core.errors import InputError
from npopt.recordings.raw import Extent, Frames
from npopt.recordings.recording import Captures, Recording, as_samples
from npopt.recordings.request import Request

_CHUNK = struct.Struct("<4sI")
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
RIFF_HEADER_BYTES = 12
# What programs that cannot seek back leave for a length: ffmpeg, others, arecord, then sox.
_UNKNOWN_LENGTHS = (0xFFFFFFFF, 0x7FFFFFFF, 0x80000000, 0x7FFFF000)
# Music players append these tags outside any chunk.
_TAGS = (b"ID3", b"TAG")
MOST_FORMAT_BYTES = 1024
# The bytes that a value takes in the file, and the bits of its counts (none for floats).
_SUBTYPES = {
    "PCM_U8": (1, 8),
    "PCM_16": (2, 16),
    "PCM_24": (3, 24),
    "PCM_32": (4, 32),
    "ULAW": (1, 16),
    "ALAW": (1, 16),
    "FLOAT": (4, 0),
    "DOUBLE": (8, 0),
}
UNSIGNED_ZERO = 128


def _ends_at(file: IO[bytes], position: int, file_bytes: int) -> bool:
    """Whether samples can end here: at a tag, another chunk, or the file's end."""
    file.seek(position)
    header = file.read(_CHUNK.size)
    if len(header) < _CHUNK.size or header.startswith(_TAGS):
        return True
    name, size = _CHUNK.unpack(header)
    return name == b"data" or (bool(_CHUNK_NAME.fullmatch(name)) and size <= file_bytes - position)


def _chunks(request: Request, file: IO[bytes]) -> tuple[bytes, list[tuple[int, int]], bool]:
    """The format chunk, the start and size of each data chunk, and whether the last one's length had to be mended."""
    file_bytes, position = request.path.stat().st_size, RIFF_HEADER_BYTES
    form, long_size = b"", None
    data: list[tuple[int, int]] = []
    while position + _CHUNK.size <= file_bytes:
        file.seek(position)
        name, size = _CHUNK.unpack(file.read(_CHUNK.size))
        position += _CHUNK.size
        if not _CHUNK_NAME.fullmatch(name) or name.startswith(_TAGS):
            break
        if name == b"fmt ":
            form = file.read(min(size, MOST_FORMAT_BYTES))
        elif name == b"ds64":
            long_size = struct.unpack("<8xQ", file.read(16))[0]
        elif name == b"data":
            size = long_size if long_size is not None and size == 0xFFFFFFFF else size
            left = file_bytes - position
            if size > left and size not in _UNKNOWN_LENGTHS:
                raise request.cut_short(f"{size:_} bytes of samples after byte {position:_}", f"{left:_}")
            # Some writers leave out the byte that pads a chunk of odd length.
            if size > left or not any(_ends_at(file, position + size + pad, file_bytes) for pad in {0, size % 2}):
                return form, [*data, (position, left)], True
            data.append((position, size))
        position += size + size % 2
    return form, data, False


def _format(form: bytes) -> Any:
    """What libsndfile makes of a file with this format chunk and no samples."""
    body = b"WAVE" + _CHUNK.pack(b"fmt ", len(form)) + form + _CHUNK.pack(b"data", 0)
    try:
        return soundfile.info(io.BytesIO(_CHUNK.pack(b"RIFF", len(body)) + body))
    except soundfile.LibsndfileError as refusal:
        raise ValueError(refusal.error_string) from None


def _counts(content: bytes, info: Any) -> Array:
    """[frames, channels]. libsndfile scales every integer to fill 32 bits, which is undone here."""
    bits = _SUBTYPES[info.subtype][1]
    dtype = "int32" if bits else "float64" if info.subtype == "DOUBLE" else "float32"
    described = {"samplerate": info.samplerate, "channels": info.channels, "subtype": info.subtype, "endian": "LITTLE"}
    values: Array = soundfile.read(io.BytesIO(content), dtype=dtype, always_2d=True, format="RAW", **described)[0]
    if bits in (0, 32):
        return values
    return np.asarray((values >> (32 - bits)) + UNSIGNED_ZERO * (info.subtype == "PCM_U8"), np.float32)


def open_wav(request: Request) -> Recording:
    with request.parsing("WAV"), request.path.open("rb") as file:
        form, data, mended = _chunks(request, file)
        if not form or not data:
            raise ValueError("it has no format or no data chunk")
        info = _format(form)
    if info.subtype not in _SUBTYPES:
        raise InputError(f"{request.name} is compressed ({info.subtype}), which changes its noise. Record it as PCM.")
    paired = info.channels == 2 and request.options.channel is None
    channel = slice(None) if paired else request.one_channel(info.channels)
    frame_bytes = _SUBTYPES[info.subtype][0] * info.channels
    extents = [Extent(start, size // frame_bytes) for start, size in data]
    frames = Frames(request.path, extents, frame_bytes, lambda raw: as_samples(_counts(raw, info)[:, channel], paired))
    layout = f"WAV, {info.subtype}" + (", I and Q" if paired else f", channel {channel}" * (info.channels > 1))
    layout += f", in {len(data):_} data chunks" * (len(data) > 1)
    layout += ", to the file's end since its header was left unfinished" * mended
    midscale = UNSIGNED_ZERO * (info.subtype == "PCM_U8")
    captures = [Captures(1, len(frames))]
    return Recording(request.name, "wav", layout, paired, captures, frames.read, float(info.samplerate), midscale)
