"""Write the code that each workload compiles to, so that two commits can be compared with diff.

    python dump_kernels.py DIRECTORY [WORKLOAD ...]

Each workload gets a file of LLVM IR from the native back end, and one of StableHLO from the jax
back end. A change that only restructures the package should leave all of them as they were.
"""

import argparse
import gc
import re
from pathlib import Path
from unittest import mock

import jax
from compare import compiled
from more_workloads import MORE_WORKLOADS
from workloads import WORKLOADS

from dispatchad.backends.native import jit


def calls_to(owner, name, action):
    """Run `action`, and return the arguments of each call that it made to a method."""
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        action()
    return [call.args for call in spy.call_args_list]


def llvm_of(action):
    gc.collect()  # a kernel that an earlier tape still holds would not be compiled again
    modules = [text for _, text, *_ in calls_to(jit.Code, "__init__", action)]
    return re.sub(r"inttoptr \(i64 \d+", "inttoptr (i64 ADDRESS", "\n\n".join(modules))


def stablehlo_of(action):
    calls = calls_to(jax.stages.Lowered, "compile", action)
    return "\n".join(lowered.as_text() for lowered, *_ in calls)


def dump(workload, directory):
    native = llvm_of(lambda: compiled(workload, "native")())
    (directory / f"{workload.name}.ll").write_text(native)
    on_jax = stablehlo_of(lambda: compiled(workload, "jax")())
    (directory / f"{workload.name}.mlir").write_text(on_jax)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for workload in WORKLOADS + MORE_WORKLOADS:
        if not options.names or workload.name in options.names:
            dump(workload, options.directory)


if __name__ == "__main__":
    main()
