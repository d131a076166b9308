"""Long runs of random array programs on the native back end.

    python -m tests.fuzz.arrays run FIRST_SEED COUNT   check the programs of COUNT seeds, one each
    python -m tests.fuzz.arrays show SEED              print the program of a seed
    python -m tests.fuzz.arrays replay FILE            check a program that failed, edited or not

A failure prints its seed and program, and leaves the program in the folder as failed-SEED.txt. If
the process dies, the program that it was checking is there as running-SEED.txt. A seed gives the
same program only with the same options.
"""

import argparse
import faulthandler
import sys
import traceback
from collections import Counter
from pathlib import Path

from .agreement import check_program
from .draft import ArrayProgram
from .writer import LENGTHS, OPERATORS, program_of


def _program(seed, options):
    fixed = {"operator": options.operator} if options.operator else {}
    return program_of(seed, options.longest, options.size, **fixed)


def _run_seed(seed, options):
    program, running = _program(seed, options), options.folder / f"running-{seed}.txt"
    running.write_text(str(program))
    try:
        counts = check_program(program)
    except Exception as error:
        path = running.replace(options.folder / f"failed-{seed}.txt")
        print(f"{path}:", "".join(traceback.format_exception_only(error)), flush=True)
        return {"failures": 1}
    running.unlink()
    return counts


def run(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    counts = Counter(failures=0)
    for number, seed in enumerate(range(options.first, options.first + options.count), 1):
        counts.update(_run_seed(seed, options), programs=1)
        if number % 25 == 0 or number == options.count:
            summary = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
            print(f"to seed {seed}: {summary}", flush=True)
    return counts["failures"] > 0


def show(options):
    print(_program(options.seed, options), end="")


def replay(options):
    print(dict(check_program(ArrayProgram.parse(options.file.read_text()))))


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz.arrays",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz-arrays"))
    parser.add_argument("--size", choices=LENGTHS, help="only inputs of this size")
    parser.add_argument("--longest", type=int, default=6, help="statements; a softmax is one")
    parser.add_argument("--operator", choices=OPERATORS, help="only this derivative")
    commands = parser.add_subparsers(required=True)
    for command, arguments in [
        (run, {"first": int, "count": int}),
        (show, {"seed": int}),
        (replay, {"file": Path}),
    ]:
        subparser = commands.add_parser(command.__name__)
        subparser.set_defaults(command=command)
        for name, kind in arguments.items():
            subparser.add_argument(name, type=kind)
    options = parser.parse_args()
    faulthandler.enable()
    return options.command(options)


if __name__ == "__main__":
    sys.exit(main())
