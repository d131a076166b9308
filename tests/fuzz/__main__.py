"""Long runs of random programs.

    python -m tests.fuzz run FIRST_SEED COUNT   check the programs of COUNT seeds, 250 to a seed
    python -m tests.fuzz total                  add up the log
    python -m tests.fuzz replay FILE            check a program that failed, edited or not
    python -m tests.fuzz shrink SEED            have Hypothesis shrink the failures of a seed

Each finished seed adds a line to the log in the folder, and is skipped from then on, so a run can
be stopped and resumed, and several can share a folder. If the process dies, the program that it
was checking is in the folder as running-SEED.txt.
"""

import argparse
import faulthandler
import gc
import hashlib
import json
import sys
import time
from collections import Counter
from pathlib import Path

from .agreement import check_program
from .program import Program
from .strategies import SHAPES, for_programs

_PROGRAMS_PER_SEED = 250


def _log(folder):
    path = folder / "log.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def _kind(options):
    return [options.size, options.longest, options.loops, options.thorough, options.backends]


def _each_program(check, seed, options):
    fixed = {"optimises": True, "goes_far": True} if options.thorough else {}
    if options.backends:
        fixed["backends"] = tuple(options.backends.split(","))
    fixed |= {"size": options.size, "loops": options.loops}
    for_programs(check, _PROGRAMS_PER_SEED, seed, options.longest, **fixed)


def _run_seed(seed, options):
    folder = options.folder
    counts, digests, started = Counter(failures=0), set(), time.process_time()
    running = folder / f"running-{seed}.txt"

    def check(program):
        digest = hashlib.sha1(f"{program.setting.shape}{program.source}".encode()).hexdigest()[:12]
        digests.add(digest)
        running.write_text(str(program))
        counts["programs"] += 1
        try:
            counts.update(check_program(program))
        except Exception as error:
            counts["failures"] += 1
            path = running.rename(folder / f"failed-{seed}-{digest}.txt")
            print(f"{path}: {error!r:.200}", flush=True)

    _each_program(check, seed, options)
    running.unlink(missing_ok=True)
    counts["seconds"] = round(time.process_time() - started)
    return {"seed": seed, "kind": _kind(options), "counts": counts, "digests": sorted(digests)}


def total(options):
    entries, counts = _log(options.folder), Counter()
    for entry in entries:
        counts.update(entry["counts"])
    counts["distinct programs"] = len({x for entry in entries for x in entry["digests"]})
    print(", ".join(f"{name} {count}" for name, count in sorted(counts.items())), flush=True)
    return counts["failures"] > 0


def run(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    done = {entry["seed"] for entry in _log(options.folder) if entry["kind"] == _kind(options)}
    for number, seed in enumerate(range(options.first, options.first + options.count), 1):
        if seed not in done:
            entry = _run_seed(seed, options)
            with (options.folder / "log.jsonl").open("a") as log:
                log.write(json.dumps(entry) + "\n")
            print(f"seed {seed} ({number} of {options.count}): {dict(entry['counts'])}", flush=True)
    return total(options)


def replay(options):
    print(dict(check_program(Program.parse(options.file.read_text()))))


def shrink(options):
    _each_program(check_program, options.seed, options)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--size", choices=SHAPES, help="only inputs of this size")
    parser.add_argument("--longest", type=int, default=4, help="statements; a loop counts as one")
    parser.add_argument("--loops", type=int, default=1, help="multiplies the weight of loops")
    parser.add_argument("--thorough", action="store_true", help="always optimise, and change path")
    parser.add_argument("--backends", help="such as numpy,jax; else numpy, native and seldom jax")
    commands = parser.add_subparsers(required=True)
    for command, arguments in [
        (run, {"first": int, "count": int}),
        (total, {}),
        (replay, {"file": Path}),
        (shrink, {"seed": int}),
    ]:
        subparser = commands.add_parser(command.__name__)
        subparser.set_defaults(command=command)
        for name, kind in arguments.items():
            subparser.add_argument(name, type=kind)
    options = parser.parse_args()
    faulthandler.enable()
    gc.set_threshold(20_000)  # collections would take a tenth of the time
    return options.command(options)


if __name__ == "__main__":
    sys.exit(main())
