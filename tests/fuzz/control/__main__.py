"""Long runs of random programs with loops and branches, one program to a seed.

    python -m tests.fuzz.control run FIRST_SEED COUNT [--processes N]
    python -m tests.fuzz.control show SEED...      check some programs, and print them
    python -m tests.fuzz.control shrink SEED...    the same, once they are made small

A run prints each failure as it comes. At the end it prints the counts, why programs did not stage,
and the exceptions that staging swallowed although the program's own code does not raise them.
"""

import argparse
import faulthandler
import gc
import multiprocessing.connection
import sys
import time
from collections import Counter, defaultdict

from .agreement import case_for
from .shrinking import shrunk
from .verdict import Verdict, verdict_on

_PATIENCE = 60  # seconds for one program
_MOST_FAILURES = 200  # and then a run stops
_SEEDS_PER_PROCESS = 2000  # a fresh process frees the compiled code


def _case(seed, options):
    return case_for(seed, options.backend, options.longest)


def _work(seeds, options, pipe):
    for seed in seeds[:_SEEDS_PER_PROCESS]:
        faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        started, verdict = time.process_time(), verdict_on(_case(seed, options))
        verdict.counts["seconds"] = time.process_time() - started
        pipe.send(verdict)
    pipe.send(None)


def _verdicts(seeds, options):
    """Yields each seed with its verdict, even if that seed kills its process."""
    left, context = {}, multiprocessing.get_context("fork")

    def start(share):
        ours, theirs = context.Pipe(duplex=False)
        context.Process(target=_work, args=(share, options, theirs), daemon=True).start()
        theirs.close()
        left[ours] = share

    for k in range(options.processes):
        start(seeds[k :: options.processes])
    while left:
        for pipe in multiprocessing.connection.wait(list(left)):
            share = left.pop(pipe)
            try:
                verdict, left[pipe] = pipe.recv(), share[1:]
            except EOFError:
                verdict = Verdict(Counter(programs=1), Counter(), {}, "it crashes or hangs\n", True)
                start(share[1:])
            if verdict is not None:
                yield share[0], verdict
            elif left.pop(pipe) or share:
                start(share)


def _print_failure(case, verdict):
    blame = "" if verdict.is_stagings or not verdict.failure else " (without staging too)"
    heading = f"=== seed {case.program.setting.seed}{blame}: {verdict.failure or 'agrees'}"
    print(heading.rstrip(), case.program, sep="\n", flush=True)


def _print_totals(counts, reasons, swallowed, failed):
    for where, found in swallowed.items():
        seeds = [seed for seed, _ in found[:8]]
        print(f"--- swallowed in {len(found)} programs, as {seeds}: {where}\n{found[0][1]}")
    print("Why programs did not stage:")
    for reason, count in reasons.most_common():
        print(f"{count:8}  {reason}")
    print(f"In {counts.pop('seconds', 0):.0f} s of processor time:")
    for name, count in counts.most_common():
        print(f"{count:8}  {count / counts['programs']:6.1%}  {name}")
    print(f"Failures of staging: {len(failed[True])} {sorted(failed[True])}")
    print(f"Failures without staging too: {len(failed[False])} {sorted(failed[False])}")


def run(options):
    counts, reasons, swallowed, failed = Counter(), Counter(), defaultdict(list), defaultdict(list)
    for seed, verdict in _verdicts(range(options.first, options.first + options.count), options):
        counts.update(verdict.counts)
        reasons.update(verdict.reasons)
        for where, text in verdict.swallowed.items():
            swallowed[where].append((seed, text))
        if verdict.failure:
            failed[verdict.is_stagings].append(seed)
            _print_failure(_case(seed, options), verdict)
        if len(failed[True]) >= _MOST_FAILURES:
            break
    _print_totals(counts, reasons, swallowed, failed)
    return any(failed.values())


def show(options, change=lambda case: case):
    for seed in options.seeds:
        case = change(_case(seed, options))
        verdict = verdict_on(case)
        _print_failure(case, verdict)
        print(*verdict.swallowed.values(), *verdict.reasons, sep="\n", flush=True)


def shrink(options):
    show(options, shrunk)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz.control",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--backend", help="for every program; else numpy, some native, seldom jax")
    parser.add_argument("--longest", type=int, help="characters; else most programs are short")
    commands = parser.add_subparsers(required=True)
    for command in (run, show, shrink):
        subparser = commands.add_parser(command.__name__)
        subparser.set_defaults(command=command)
        if command is run:
            subparser.add_argument("first", type=int)
            subparser.add_argument("count", type=int)
            subparser.add_argument("--processes", type=int, default=1)
        else:
            subparser.add_argument("seeds", type=int, nargs="+")
    options = parser.parse_args()
    faulthandler.enable()
    gc.set_threshold(20_000)
    return options.command(options)


if __name__ == "__main__":
    sys.exit(main())
