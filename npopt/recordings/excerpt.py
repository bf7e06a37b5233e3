"""Split recordings of noise by time into a training, a search and a final part, and read as much of each as is needed.

A recording is cut into equal blocks, and each block into the three parts with a gap after each. So every part meets
all that the noise does over time, and no row of one part is a neighbour of another's.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npopt.core.arrays import Array
from npopt.recordings.gaps import with_gaps
from npopt.recordings.recording import Block, Recording

# Enough that a spread over them is known to an eighth, and few enough that each outlasts most dependence.
BLOCKS = 32
# Where each part starts and ends in a block. The gaps are a fiftieth of it.
PARTS = {"training": (0.0, 0.44), "search": (0.46, 0.66), "final": (0.68, 0.98)}
# A long recording is sampled in pieces of this many samples, or of this many rows if that is more.
PIECE_SAMPLES, PIECE_ROWS = 8192, 16
# Captures whose blocks would hold this many rows are taken to be simultaneous, as range cells are.
SIMULTANEOUS_BLOCK_ROWS = 50


class Part(NamedTuple):
    """Unbroken runs of `samples`. Each line of `runs` is one's start, its length and its block.

    `available` counts the part's samples in the recordings, whether or not they were read.
    """

    samples: Array
    runs: Array
    available: int

    def rows(self, span: int, stride: int) -> tuple[Array, Array]:
        """The first sample of every row that fits, and its block, in the order of the blocks."""
        starts, lengths, blocks = self.runs[np.argsort(self.runs[:, 2], kind="stable")].T
        counts = np.maximum((lengths - span) // stride + 1, 0)
        within = np.arange(counts.sum(), dtype=np.int32) - np.repeat(
            (counts.cumsum() - counts).astype(np.int32), counts
        )
        return np.repeat(starts.astype(np.int32), counts) + stride * within, np.repeat(blocks.astype(np.int8), counts)


class _Piece(NamedTuple):
    recording: Recording
    start: int
    stop: int
    block: int


def is_table(recording: Recording, n: int) -> bool:
    """Whether each capture is one cell, so that rows must keep to their starts."""
    return {length for _, length in recording.captures or ()} == {n}


def annotated(recording: Recording) -> Array:
    """[annotations, 2]: the start and stop of each of a SigMF recording's. One without a length runs to the end."""
    if not (notes := (recording.sigmf or {}).get("annotations")):
        return np.empty((0, 2), int)
    from npopt.recordings.sigmf_files import first_index

    starts = np.array([note.get("core:sample_start", 0) for note in notes]) - first_index(recording.sigmf or {})
    return np.column_stack([starts, starts + [note.get("core:sample_count", recording.samples) for note in notes]])


def usable(samples: Array, start: int, excluded: Array) -> Array:
    """Which of these samples lie in no gap, and in none of the `excluded` stretches."""
    ((_, gaps),) = with_gaps(iter([Block(samples[None], start, 0, start)]))
    good = np.ones(len(samples), bool)
    for mask in gaps:
        good &= True if mask is None else ~mask[0]
    for first, stop in (excluded[(excluded[:, 1] > start) & (excluded[:, 0] < start + len(samples))] - start).tolist():
        good[max(first, 0) : stop] = False
    return good


def _pieces(recording: Recording, part: str, n: int, span: int) -> Iterator[_Piece]:
    captures, total = recording.captures or (), recording.samples or 0
    is_simultaneous = len(captures) == 1 and captures[0].length >= BLOCKS * SIMULTANEOUS_BLOCK_ROWS * span
    lines, length = captures[0] if is_simultaneous else (1, total)
    size, unit = max(PIECE_SAMPLES // n, PIECE_ROWS * span // n) * n, n if is_table(recording, n) else 1
    for block in range(BLOCKS):
        first, stop = (int((block + share) * length / BLOCKS) // unit * unit for share in PARTS[part])
        for line in range(lines):
            for start in range(first, stop, size):
                yield _Piece(recording, line * length + start, line * length + min(start + size, stop), block)


def _capture_starts(recording: Recording, start: int, stop: int) -> Array:
    found, origin = [], 0
    for number, length in recording.captures or ():
        first = origin + max(-(-(start - origin) // max(length, 1)), 0) * length
        found.append(np.arange(first, min(stop, origin + number * length), max(length, 1)))
        origin += number * length
    return np.concatenate(found) - start


def read_part(
    recordings: Sequence[Recording], part: str, n: int, span: int, most_samples: int, without_annotated: bool
) -> Part:
    """Rows take `span` samples, in cells of `n`. The samples are in the recordings' own units."""
    pieces = [piece for recording in recordings for piece in _pieces(recording, part, n, span)]
    available = sum(piece.stop - piece.start for piece in pieces)
    count = math.ceil(len(pieces) * min(most_samples / max(available, 1), 1))
    excluded = {id(each): annotated(each)[: None if without_annotated else 0] for each in recordings}
    pieces = [pieces[at] for at in np.linspace(0, len(pieces) - 1, count).round().astype(int)]
    dtype = np.result_type(np.float32, *(each.read(0, 1) for each in recordings))
    samples = np.empty(sum(piece.stop - piece.start for piece in pieces), dtype)
    runs, position = [np.empty((0, 3), int)], 0
    for recording, start, stop, block in pieces:
        good = usable(values := recording.read(start, stop), start, excluded[id(recording)])
        if by_cells := is_table(recording, n):
            good = good.reshape(-1, n).all(axis=1).repeat(n)
        begins = good & ~np.append(False, good[:-1])
        if not by_cells:
            edges = _capture_starts(recording, start, stop)
            begins[edges] = good[edges]
        firsts, size = np.flatnonzero(begins[good]), np.count_nonzero(good)
        samples[position : position + size] = values[good]
        runs.append(np.column_stack([position + firsts, np.diff(firsts, append=size), 0 * firsts + block]))
        position += int(size)
    return Part(samples[:position], np.concatenate(runs), available)
