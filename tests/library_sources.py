"""Rewrites every source file of some libraries, to show that the rewriter copes with real code.

    python -m tests.library_sources stdlib numpy scipy

Nothing in the files is run. Each is rewritten whole and compiled, and its last function also goes
the way that a live one does. A file that Python itself cannot compile must be left alone.
"""

import ast
import functools
import importlib.util
import inspect
import linecache
import sys
import sysconfig
import tokenize
import warnings
from collections import Counter
from pathlib import Path

from dispatchad.rewriting.bookkeeping import bookkeeping_lines
from dispatchad.rewriting.source import nested_code, rewritten_code, with_hooks
from dispatchad.rewriting.syntax import Rewriter
from dispatchad.watching.watcher import Bookkeeping


def files_of(library):
    if library == "stdlib":
        root = Path(sysconfig.get_path("stdlib"))
    else:
        root = Path(importlib.util.find_spec(library).origin).parent
    paths = sorted(root.rglob("*.py"))
    return [path for path in paths if "site-packages" not in path.relative_to(root).parts]


def _functions(module):
    return [code for code in nested_code(module) if code.co_flags & inspect.CO_OPTIMIZED]


def _outline(code):
    """What a twin must share with its original to run in its place."""
    count = code.co_argcount + code.co_kwonlyargcount
    kind = code.co_flags & (
        inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    )
    return code.co_qualname, code.co_firstlineno, code.co_varnames[:count], code.co_freevars, kind


def _rewritten_module(source, filename):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 20_000)  # as the package does for a deep tree
    try:
        table = Bookkeeping(functools.partial(bookkeeping_lines, ast.parse(source).body))
        assert all(line > 0 for line in table.lines)
        tree = ast.fix_missing_locations(Rewriter().visit(ast.parse(source, filename)))
        return with_hooks(compile(tree, filename, "exec", dont_inherit=True), table)
    finally:
        sys.setrecursionlimit(limit)


def _check_left_alone(filename):
    stranger = compile("lambda: 'not in any file'", filename, "eval").co_consts[0]
    assert rewritten_code(stranger, {}) is None


def check_file(path):
    """Count what became of the file and its functions, or raise."""
    filename = str(path)
    with warnings.catch_warnings(action="ignore"):
        try:
            with tokenize.open(path) as file:
                source = file.read()
            functions = _functions(compile(source, filename, "exec", dont_inherit=True))
        except (SyntaxError, ValueError):
            _check_left_alone(filename)
            return Counter({"files left alone": 1})
        twins = _functions(_rewritten_module(source, filename))
    changed = set(map(_outline, functions)) - set(map(_outline, twins))
    assert not changed, f"no twin for {min(changed)}"
    for live in [
        code for code in functions if code.co_name[0] != "<" and code.co_name != "__annotate__"
    ][-1:]:
        assert rewritten_code(live, {}) is not None, f"{live.co_qualname} was left alone"
        linecache.cache.pop(filename, None)
    return Counter({"files rewritten": 1, "functions": len(functions)})


def main(libraries):
    failures = 0
    for library in libraries:
        counts, paths = Counter(failures=0), files_of(library)
        for done, path in enumerate(paths, 1):
            try:
                counts.update(check_file(path))
            except Exception as error:
                counts["failures"] += 1
                print(f"{path}: {error!r:.300}", flush=True)
            if done % 200 == 0:
                print(f"{library}: {done} of {len(paths)} files", file=sys.stderr, flush=True)
        print(f"{library}: {dict(counts)}", flush=True)
        failures += counts["failures"]
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["stdlib", "numpy", "scipy"]))
