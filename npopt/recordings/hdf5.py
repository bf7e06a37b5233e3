"""HDF5, and MATLAB 7.3, which is HDF5 with every array transposed."""

from typing import Any

import h5py
import numpy as np

from npopt.recordings.axes import array_recording
from npopt.recordings.recording import Recording
from npopt.recordings.request import Request
from npopt.recordings.variables import Variable, choose_array, is_numeric, stated_rate_hz

# A compressed chunk that does not fit in the cache is unpacked again for every block.
CHUNK_CACHE_BYTES = 1 << 27
# MATLAB stores text, truth values, objects and the sizes of empty arrays as numbers too, with these marks.
_NOT_SAMPLES = {"MATLAB_int_decode", "MATLAB_object_decode", "MATLAB_empty"}


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    found = {}

    def visit(name: str, item: Any) -> None:
        # MATLAB keeps the contents of cells and objects in groups whose names start with #.
        if isinstance(item, h5py.Dataset) and item.shape is not None and not name.startswith("#"):
            is_sparse = "MATLAB_sparse" in item.parent.attrs
            if is_numeric(item.dtype) and not is_sparse and _NOT_SAMPLES.isdisjoint(item.attrs):
                found[name] = item

    file.visititems(visit)
    return found


def _rate_hz(dataset: h5py.Dataset, datasets: dict[str, h5py.Dataset]) -> float | None:
    """From the nearest attribute that gives it, or else from a dataset."""
    for attributes in (dataset.attrs, dataset.parent.attrs, dataset.file.attrs):
        shapes = {name: attributes.get_id(name).shape or () for name in attributes}
        if rate_hz := stated_rate_hz(shapes, attributes.__getitem__):
            return rate_hz
    # Gravitational-wave observatories give the time between samples.
    spacing_s = dataset.attrs.get("Xspacing")
    if isinstance(spacing_s, np.floating) and spacing_s > 0:
        return 1 / float(spacing_s)
    return stated_rate_hz({name: each.shape for name, each in datasets.items()}, lambda name: datasets[name][()])


def open_hdf5(request: Request) -> Recording:
    with request.parsing("HDF5"):
        # Locks fail on some network disks, and reading needs none.
        file = request.cleanup.enter_context(h5py.File(request.path, locking=False, rdcc_nbytes=CHUNK_CACHE_BYTES))
        datasets = _datasets(file)
        is_matlab = any("MATLAB_class" in dataset.attrs for dataset in datasets.values())
        name = choose_array(request, {name: each.shape[:: -1 if is_matlab else 1] for name, each in datasets.items()})
        dataset = datasets[name]
        variable, rate_hz = Variable(dataset.shape, dataset.dtype, dataset.__getitem__), _rate_hz(dataset, datasets)
    if is_matlab:
        return array_recording(request, variable.transposed(), "mat", f"MATLAB 7.3, {name}", rate_hz, by_columns=True)
    return array_recording(request, variable, "hdf5", f"HDF5, {name}", rate_hz)
