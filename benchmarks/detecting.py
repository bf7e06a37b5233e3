"""`npopt detect`, timed whole, on recordings of white noise."""

import io
from functools import cache
from pathlib import Path

import numpy as np
from harness import BRIEF_CONFIRMATION, PAPER, new_folder, run_study, sized, spread, table, timed, whole_runs

VALUES_A_ROW, PIECES, REPEATS = 16, 16, 2


@cache
def recordings():
    """Their folder, and the rows and noise power of each. The cs16 file has a DC offset."""
    folder, rng, piece = new_folder(), np.random.default_rng(0), sized(2**20, 2**12)
    values = rng.standard_normal((piece, VALUES_A_ROW), dtype=np.float32)
    counts, text = np.rint(100 * values + 30).astype("<i2"), io.BytesIO()
    np.savetxt(text, values[: piece // 16], "%.6g", ",")
    with (folder / "big.npy").open("wb") as npy, (folder / "big.cs16").open("wb") as raw:
        shape = PIECES * piece, VALUES_A_ROW
        np.lib.format.write_array_header_1_0(npy, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for _ in range(PIECES):
            npy.write(values)
            raw.write(counts)
    (folder / "big.csv").write_bytes(2 * PIECES * text.getvalue())
    np.save(folder / "stream.npy", np.tile(values.ravel(), PIECES // 4))
    rows = PIECES * piece
    return folder, {
        "big.npy": (rows, 1),
        "big.cs16": (rows, 20_000),
        "big.csv": (rows // 8, 1),
        "stream.npy": (rows // 4, None),
    }


def _exported(folder, name, *options):
    timed(folder, "-m", "npopt", "export", name, "--out", "timed.onnx", *options)
    return folder / "timed.onnx"


@cache
def _paper_model():
    return _exported(whole_runs(PAPER, ())[0][0], "paper")


@cache
def _cfar_model():
    """How long the network trained has no bearing on its speed."""
    point = BRIEF_CONFIRMATION | {"space.tsnr_db": 12, "space.p_h1": 0.1, "training.steps": 200}
    run_study(trained := new_folder(), "cfar", point | {"operating_point.pfa": 1e-4}, "train")
    return _exported(trained, "cfar", "--average", 1)


def _runs(model, name, out, repeats=REPEATS):
    folder, files = recordings()
    power = ["--noise-power", files[name][1]] if files[name][1] else []
    command = ["-m", "npopt", "detect", model, name, *power, "--out", out]
    return [timed(folder, *command, period_s=0.2) for _ in range(sized(repeats, 1))]


@cache
def known_power_runs(name, out):
    return _runs(_paper_model(), name, out)


def _rows():
    folder, files = recordings()

    def row(model, name, out, runs):
        size = f"{(folder / name).stat().st_size / 1e6:.0f} MB {Path(name).suffix} to {Path(out).suffix}"
        rates = [files[name][0] / run.seconds / 1e6 for run in runs]
        return model, size, spread(rates, ".2f"), f"{max(run.peak_mb for run in runs):.0f}"

    for name in ("big.npy", "big.cs16", "big.csv"):
        for out in ("o.csv", "o.npy")[: 1 if name == "big.csv" else 2]:
            yield row("`paper`", name, out, known_power_runs(name, out))
    yield row("`cfar`", "stream.npy", "o.npy", _runs(_cfar_model(), "stream.npy", "o.npy", repeats=1))


def detection():
    """A row of the CFAR model is one cell under test, with its 16 reference cells."""
    table(["Model", "`npopt detect`", "Million rows or cells a second", "Peak MB"], _rows())


def bursts():
    """A CFAR model over 2 million cells, with its events written as SigMF."""
    folder, noise = new_folder(), np.random.default_rng(0).standard_normal((2_000_000, VALUES_A_ROW), np.float32)

    def seconds(count, cells, gain_db):
        stream = noise.copy()
        stream.reshape(count, -1, VALUES_A_ROW)[:, 50 : 50 + cells] *= 10 ** (gain_db / 20)
        np.save(folder / "stream.npy", stream.ravel())
        command = "detect", _cfar_model(), "stream.npy", "--out", "o.npy", "--events", "o.sigmf-meta"
        return np.array([timed(folder, "-m", "npopt", *command, period_s=None).seconds for _ in range(3)])

    quiet_s, rows = seconds(1, 0, 0), []
    for case in (20_000, 20, 20), (20_000, 4, 20), (4000, 200, 20), (20_000, 30, 8):
        own_s = seconds(*case)
        rows.append(
            ["{:,} of {} cells, at {} dB".format(*case), spread(own_s), spread(own_s / np.median(quiet_s), ".2f")]
        )
    table(["Bursts", "Seconds", "Ratio"], [["None", spread(quiet_s), ""], *rows])
