"""From a live code object to its rewritten code, by way of its source."""

import __future__

import ast
import copy
import dataclasses
import functools
import linecache
import re
import sys
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from dispatchad.forks import new_lock
from dispatchad.private_names import interactive_lines, rewrite_asserts
from dispatchad.rewriting.bookkeeping import bookkeeping_lines
from dispatchad.rewriting.loop_syntax import LoopRewriter
from dispatchad.rewriting.nodes import PLACEHOLDER
from dispatchad.rewriting.syntax import Rewriter
from dispatchad.watching.functions import is_capture
from dispatchad.watching.reads import Statement
from dispatchad.watching.watcher import Bookkeeping

# What rewritten code calls. It is one of the code's constants, so the user's globals stay clean.
HOOKS = types.ModuleType("dispatchad_hooks")
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_EXTRA_DEPTH = 20_000
# The recursion limit belongs to the whole process, and so does the depth count of 3.11's parser.
_compiling = new_lock()


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for item in code.co_consts:
        if isinstance(item, types.CodeType):
            yield from nested_code(item)


def _compile(body: list[ast.stmt], filename: str, flags: int) -> types.CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: types.CodeType = compile(ast.Module(body, []), filename, "exec", flags, dont_inherit=True)
    return code


@functools.lru_cache(maxsize=32)
def _parse(source: str, filename: str) -> ast.Module:
    return ast.parse(source, filename)


@functools.lru_cache(maxsize=32)
def _compile_file(source: str, filename: str, flags: int) -> types.CodeType:
    return _compile(_parse(source, filename).body, filename, flags)


def _statements_at(body: list[ast.stmt], line: int) -> list[ast.stmt]:
    """The statements that span `line`, with a class cut down to such statements too."""
    found = []
    for statement in body:
        decorators = getattr(statement, "decorator_list", [])
        first = min(node.lineno for node in (statement, *decorators))
        if first <= line <= (statement.end_lineno or first):
            if isinstance(statement, ast.ClassDef) and (
                inner := _statements_at(statement.body, line)
            ):
                statement = copy.copy(statement)
                statement.body = inner
            found.append(statement)
    return found


def _places(statements: list[ast.stmt]) -> tuple[object, ...]:
    return tuple(
        (x.lineno, x.col_offset, isinstance(x, ast.ClassDef) and _places(x.body))
        for x in statements
    )


@dataclasses.dataclass(frozen=True)
class _Excerpt:
    """The statements of a file that hold a function. A table of lambdas holds many."""

    source: str
    filename: str
    flags: int
    places: tuple[object, ...]
    statements: list[ast.stmt] = dataclasses.field(compare=False)

    @functools.cached_property
    def as_written(self) -> types.CodeType:
        return _compile(self.statements, self.filename, self.flags)

    @functools.cached_property
    def rewritten(self) -> types.CodeType:
        tree = LoopRewriter().visit(ast.Module(copy.deepcopy(self.statements), []))
        return _compile(ast.fix_missing_locations(tree).body, self.filename, self.flags)

    @functools.cached_property
    def bookkeeping(self) -> dict[int, Statement]:
        return bookkeeping_lines(self.statements)


@functools.lru_cache(maxsize=32)
def _first_equal_to(excerpt: _Excerpt) -> _Excerpt:
    return excerpt


def _excerpt_for(live: types.CodeType, source: str) -> _Excerpt:
    filename, flags = live.co_filename, live.co_flags & _FUTURE_FLAGS
    statements = _statements_at(_parse(source, filename).body, live.co_firstlineno)
    return _first_equal_to(_Excerpt(source, filename, flags, _places(statements), statements))


def _unchanged_compilations(
    excerpt: _Excerpt, namespace: Mapping[str, Any]
) -> Iterator[types.CodeType]:
    """The file compiled in each way that could have produced a function in the excerpt."""
    source, filename, flags = excerpt.source, excerpt.filename, excerpt.flags
    # As IPython does. It differs from the next only where the file imports a name that it calls.
    yield excerpt.as_written
    yield _compile_file(source, filename, flags)
    tree = ast.parse(source, filename)
    if rewrite_asserts(tree, source, namespace):
        yield _compile(tree.body, filename, flags)


def _namesakes(module: types.CodeType, live: types.CodeType) -> list[types.CodeType]:
    name = (live.co_qualname, live.co_firstlineno)
    written = [code for code in nested_code(module) if not is_capture(code)]
    return [code for code in written if (code.co_qualname, code.co_firstlineno) == name]


def with_hooks(code: types.CodeType, table: Bookkeeping) -> types.CodeType:
    constants = [
        with_hooks(item, table)
        if isinstance(item, types.CodeType)
        else (HOOKS if isinstance(item, str) and item == PLACEHOLDER else item)
        for item in code.co_consts
    ]
    return code.replace(co_consts=(*constants, table))


def _as_written(
    rewritten: types.CodeType, original: types.CodeType, part: types.CodeType
) -> types.CodeType:
    pairs = zip(_namesakes(rewritten, part), _namesakes(original, part), strict=True)
    return next(old for new, old in pairs if new.co_linetable == part.co_linetable)


def _pair(live: types.CodeType, source: str, namespace: Mapping[str, Any]) -> types.CodeType | None:
    excerpt = _excerpt_for(live, source)
    compilations = _unchanged_compilations(excerpt, namespace)
    originals = next((found for m in compilations if live in (found := _namesakes(m, live))), None)
    if originals is None:
        return None
    rewrites = _namesakes(excerpt.rewritten, live)
    if len(rewrites) != len(originals):
        return None
    rewritten = rewrites[originals.index(live)]
    table = Bookkeeping(lambda: excerpt.bookkeeping, excerpt.statements)
    table.as_written = functools.partial(_as_written, rewritten, originals[originals.index(live)])
    return with_hooks(rewritten, table) if rewritten.co_freevars == live.co_freevars else None


@functools.lru_cache(maxsize=256)
def rewritten_expression(text: str) -> types.CodeType:
    tree = Rewriter().visit(ast.parse(text.lstrip(" \t"), "<string>", "eval"))
    code = compile(ast.fix_missing_locations(tree), "<string>", "eval")
    return with_hooks(code, Bookkeeping(dict))


def _pair_at_any_depth(
    live: types.CodeType, source: str, namespace: Mapping[str, Any]
) -> types.CodeType | None:
    """Generated formulas have hundreds of terms, and walking their trees recurses for each."""
    try:
        return _pair(live, source, namespace)
    except RecursionError:
        limit = sys.getrecursionlimit()
    try:
        sys.setrecursionlimit(limit + _EXTRA_DEPTH)
        return _pair(live, source, namespace)
    finally:
        sys.setrecursionlimit(limit)


def _pair_quietly(
    live: types.CodeType, source: str, namespace: Mapping[str, Any]
) -> types.CodeType | None:
    """The compiler's warnings were given at import. `catch_warnings` would silence every thread."""
    module = re.compile(re.escape(live.co_filename.removesuffix(".py")) + "$")
    entry = ("ignore", None, Warning, module, 0)
    filters: Any = warnings.filters
    try:
        filters.insert(0, entry)
        with _compiling:
            return _pair_at_any_depth(live, source, namespace)
    finally:
        if entry in filters:
            filters.remove(entry)


def _candidate_sources(live: types.CodeType, namespace: dict[str, Any]) -> Iterator[list[str]]:
    yield linecache.getlines(live.co_filename, namespace)
    yield interactive_lines(live)
    linecache.checkcache(live.co_filename)  # the module may have been reloaded
    yield linecache.getlines(live.co_filename, namespace)


def rewritten_code(live: types.CodeType, namespace: dict[str, Any]) -> types.CodeType | None:
    """The rewritten code of `live`, or None unless its source still compiles to exactly `live`."""
    tried = {""}
    for source in map("".join, _candidate_sources(live, namespace)):
        if source not in tried:
            try:
                rewritten = _pair_quietly(live, source, namespace)
            except (SyntaxError, RecursionError, ValueError):
                rewritten = None
            if rewritten is not None:
                return rewritten
        tried.add(source)
    return None
