"""What it costs to check, before each replay, all that the function has read.

    python check_cost.py

For each workload: the number of reads, the bytes of captured arrays that are compared and that the
kernel reads where they lie, and the time of the check alone beside that of the whole call.
"""

import timeit

from compare import compiled, with_progress
from more_workloads import MORE_WORKLOADS
from workloads import WORKLOADS


def best_microseconds(call):
    count = max(1, int(2e-3 / min(timeit.repeat(call, number=1, repeat=5))))
    return 1e6 * min(timeit.repeat(call, number=count, repeat=100)) / count


def row(workload):
    call = compiled(workload)
    call()
    version = call.args[1]._versions.latest
    reads, frozen = version.reads, version.reads.when_frozen()
    compared = sum(len(x) for r in reads.reads for x in (r.holder, r.key) if type(x) is bytes)
    in_place = sum(array.nbytes for array in version.captured)
    times = [best_microseconds(lambda one=one: one.holds((), ())) for one in (reads, frozen)]
    figures = [f"{n:,}" for n in (len(reads.reads), compared, in_place)]
    figures += [f"{time:,.1f}" for time in (*times, best_microseconds(call))]
    return f"| {workload.name} | {' | '.join(figures)} |"


if __name__ == "__main__":
    rows = [row(one) for one in with_progress([*WORKLOADS, *MORE_WORKLOADS], "checks")]
    print(
        "| workload | reads | compared, B | read in place, B | check, µs | frozen, µs | call, µs |"
    )
    print("| --- |" + " --: |" * 6, *rows, sep="\n")
