import math

import h5py
import numpy as np
import pytest
from hand_made import RNG, read, saved
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import npopt
from npopt.recordings import ReadOptions, RowShape, open_recordings, variables

IQ = RNG(0).standard_normal((300, 5)) + 1j * RNG(1).standard_normal((300, 5))
SMALL = {"fs": 1000.0, "covariance": np.eye(8), "title": "on the roof"}


def compound(values):
    return np.rec.fromarrays([values.real, values.imag], names="real,imag")


def write_matlab_73(path, arrays):
    """HDF5 after a block of text, with every array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            if isinstance(value, str):
                file[name] = np.array([list(map(ord, value * 99))], "u2").T
                file[name].attrs["MATLAB_int_decode"] = 2
            else:
                file[name] = (compound if np.iscomplexobj(value) else np.asarray)(np.atleast_2d(value).T)
            file[name].attrs["MATLAB_class"] = b"char" if isinstance(value, str) else b"double"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


WRITERS = {
    "v4.mat": lambda path, arrays: savemat(path, arrays, format="4"),
    "v5.mat": savemat,
    "v7.mat": lambda path, arrays: savemat(path, arrays, do_compression=True),
    "v73.mat": write_matlab_73,
    "a.h5": write_hdf5,
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_one_plausible_variable_is_read_and_several_are_listed(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, SMALL | {"sig": IQ})
    captures, recording = read(path, axis=0)
    assert np.array_equal(captures, IQ.T) and recording.rate_hz == 1000
    assert np.array_equal(read(path)[0], IQ.T if name.endswith(".mat") else IQ)
    assert np.array_equal(read(path, channel=3)[0], [IQ[:, 3]])
    WRITERS[name](path, SMALL | {"sig": IQ, "noise": IQ.real[:200]})
    with pytest.raises(npopt.InputError, match=r"--variable from: sig \(300 × 5\), noise \(200 × 5\)\.$"):
        read(path)
    assert np.array_equal(read(path, variable="noise", axis=1)[0], IQ.real[:200])
    with pytest.raises(npopt.InputError, match=r"named 'title'.*covariance"):
        read(path, variable="title")
    for content in (path.read_bytes()[: path.stat().st_size * 2 // 3], b"", b"not what its name says" * 9):
        path.write_bytes(content)
        with pytest.raises(npopt.InputError, match="is not a whole"):
            read(path, variable="sig")


def test_structs_and_groups(tmp_path):
    savemat(tmp_path / "a.mat", {"run": {"rx": {"iq": IQ}, "fs": 8, "note": "x"}})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("run/rx/iq", data=compound(IQ), chunks=(7, 2), compression="gzip").attrs["Xspacing"] = 1 / 8
    for name in ("a.mat", "a.h5"):
        for variable in (None, "run.rx.iq", "/run/rx/iq"):
            captures, recording = read(tmp_path / name, variable=variable, axis=0)
            assert np.array_equal(captures, IQ.T) and recording.rate_hz == 8


@given(st.lists(st.integers(3, 6), min_size=1, max_size=4), st.booleans(), st.sampled_from("CF"), st.data())
def test_any_part_of_any_array_along_any_axis(tmp_path_factory, shape, paired, order, data):
    values = np.arange(math.prod(shape) * (1 + paired)).reshape(shape + [2] * paired).astype(">i2", order)
    axis = data.draw(st.integers(0, len(shape) - 1))
    lines = np.moveaxis(values @ [1, 1j] if paired else values, axis, -1)
    start, stop = sorted(data.draw(st.lists(st.integers(0, lines.size), min_size=2, max_size=2)))
    path = saved(tmp_path_factory.mktemp("any"), values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variables, "MOST_MAPPED_BYTES", 20)
        with open_recordings([(path, ReadOptions(axis=axis))]) as (recording,):
            assert np.array_equal(recording.read(start, stop), lines.ravel()[start:stop])
            blocks = list(recording.blocks(2, data.draw(st.integers(1, 30))))
    assert np.array_equal(np.concatenate([block.samples.ravel() for block in blocks]), lines.ravel())
    for block in blocks:
        assert block.capture_start == block.capture * shape[axis] == block.start // shape[axis] * shape[axis]
        assert block.start - block.capture_start + block.samples.shape[1] <= shape[axis]


@pytest.mark.parametrize(
    ("shape", "row", "captures"),
    [
        ((50, 16), RowShape(16, False), (50, 16)),
        ((50, 16), RowShape(16, True), (50, 8)),
        ((10, 200), RowShape(16, False), (10, 200)),
        ((200, 1), RowShape(16, False), (1, 200)),
        ((200, 2), RowShape(16, False), (1, 200)),
        ((200, 2), RowShape(2, False), (200, 2)),
        ((3, 200, 2), RowShape(16, True), (3, 200)),
        ((200, 17), RowShape(16, False), None),
        ((200, 28), RowShape(16, False), None),
        ((16, 200), RowShape(16, False), None),
    ],
)
def test_the_axis_is_asked_for_unless_the_shape_settles_it(tmp_path, shape, row, captures):
    path = saved(tmp_path, np.ones(shape))
    if captures:
        assert read(path, row)[1].captures == [captures]
    else:
        with pytest.raises(npopt.InputError, match="Give --axis"):
            read(path, row)


def test_faulty_arrays_are_named(tmp_path):
    for values, message in (
        (np.array([{}]), "object"),
        (np.ones(3, bool), "bool"),
        (np.float64(1), "not an array"),
        (np.ones((0, 4)), "no samples"),
    ):
        with pytest.raises(npopt.InputError, match=message):
            read(saved(tmp_path, values))
    path = saved(tmp_path, IQ)
    with pytest.raises(npopt.InputError, match="axes 0 to 1"):
        read(path, axis=2)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(npopt.InputError, match="should hold 1_500 values, but has 1_499"):
        read(path)
