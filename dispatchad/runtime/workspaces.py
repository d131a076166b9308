"""What a replay must assume of the outside arrays into which its function stored tracked values."""

from collections.abc import Iterator

import numpy as np

from dispatchad.ir import Array, Instruction
from dispatchad.ir.graph import extracted
from dispatchad.runtime.run import Run
from dispatchad.tracking.workspaces import Workspace, Workspaces, owner_of
from dispatchad.transforms.origins import reads_and_changes
from dispatchad.watching import arrays
from dispatchad.watching.reads import Read, has_changed
from dispatchad.watching.watcher import Outside, Watcher

_OLD_CONTENT = object()


def read_workspaces(run: Run) -> None:
    """Note which old elements the result depends on. A scratch array has none."""
    watcher: Watcher = run.tape.watcher
    for workspace in run.tape.states.get(Workspaces, ()):
        entries = list(_views_from_outside(watcher, workspace))
        for entry in entries:
            watcher.at(None, arrays.read_form, watcher, entry)
        if entries and not arrays.was_overwritten(watcher, workspace.owner):
            _read_old_content(run, workspace, entries[0])


def _views_from_outside(watcher: Watcher, workspace: Workspace) -> Iterator[Outside]:
    for entry in list(watcher.outside.values()):
        if issubclass(type(entry.target), np.ndarray) and owner_of(entry.target) is workspace.owner:
            yield entry


def _read_old_content(run: Run, workspace: Workspace, entry: Outside) -> None:
    initial, final = workspace.initial, workspace.storage.value
    assert type(initial) is Instruction
    graph = extracted([initial], run.tape.instructions, [final, run.output]).graph
    ((is_read, is_changed),) = reads_and_changes(graph, 1)
    if (is_read & is_changed).any():
        read = Read(entry.name, has_changed, None, None)
    elif is_read.any():
        saved = workspace.before[is_read].tobytes()
        read = Read(entry.name, _same_part, workspace.memory, is_read, saved, True, entry.origin)
    else:
        return
    read.sites = None
    run.tape.watcher.note(workspace.owner, _OLD_CONTENT, lambda: read)


def _same_part(array: Array, part: Array, saved: bytes) -> bool:
    return array[part].tobytes() == saved
