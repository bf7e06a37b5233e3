"""The figures of docs/performance.md, as Markdown, from one run on an otherwise idle machine."""

import argparse
import os
import time
from importlib.metadata import version

import commands
import corners
import detecting
import harness
import learners
import rates
import scaling
import sizes

USUAL = [rates.throughput, rates.quality, rates.shapes, rates.avx2, corners.corners, corners.progress]
USUAL += [commands.commands, detecting.detection]
ON_REQUEST = [learners.modules, learners.module_quality, learners.hard_noise, learners.optimisers]
ON_REQUEST += [scaling.growth, scaling.driver, scaling.estimator, detecting.bursts, sizes.sizes]


def main():
    sections = {each.__name__: each for each in (*USUAL, *ON_REQUEST)}
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [each.__name__ for each in USUAL]
    listed = f"any of {', '.join(sections)}; by default, up to `{usual[-1]}`"
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=listed)
    parser.add_argument("--brief", action="store_true", help="try the sections on tiny sizes; the figures mean nothing")
    asked = parser.parse_args()
    names = list(dict.fromkeys(asked.sections or usual))
    if unknown := set(names) - sections.keys():
        parser.error(f"there is no section {min(unknown)}")
    if asked.brief and any(each.__name__ in names for each in ON_REQUEST):
        parser.error("--brief is for the usual sections")
    harness.OPTIONS.brief = asked.brief
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # An installed package is compiled once, and not by every process that imports it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{harness.CORES} cores, torch {version('torch')}, numba {version('numba')}")
    for name in names:
        started = time.perf_counter()
        print(f"\n## `{name}`", flush=True)
        sections[name]()
        print(f"\n<!-- {time.perf_counter() - started:.0f} s -->", flush=True)


if __name__ == "__main__":
    main()
