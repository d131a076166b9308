"""What a loop saves for its reverse sweep, and what that sweep computes again."""

import math
from collections.abc import Iterable, Sequence

from dispatchad.ir import INDEX, Instruction, Tape, Value, result, shape_of
from dispatchad.ir.loop import RUNNING, STEPS, Iteration, Loop, record_loop
from dispatchad.ir.walks import backward_slice, forward_slice
from dispatchad.primitives import indexing, linalg, ufuncs
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import reshape_to, zeros
from dispatchad.primitives.windows import read_window

# A loop that would save more bytes than this saves checkpoints instead.
MOST_SAVED = 128 << 20
_FEWEST_IN_BLOCKS = 9  # iterations
READS = (indexing.read, indexing.take, read_window)


def bytes_in(values: Iterable[Value]) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in values)


def _shrinks(entry: Instruction) -> bool:
    """Whether it makes little out of much, as reading an element or summing does."""
    largest = max([math.prod(shape_of(x)) for x in entry.operands], default=0)
    return largest >= max(64, 8 * math.prod(entry.shape))


def _is_costly(entry: Instruction) -> bool:
    if entry.primitive is result and not isinstance(entry.source.primitive, Loop):
        return True  # what a solver has found
    if entry.primitive.graphs or entry.primitive in READS:
        return False
    is_product = entry.primitive is linalg.matmul and math.prod(entry.operands[0].shape) >= 256
    return is_product or entry.primitive.can_fail or _shrinks(entry)


def worth_saving(
    instructions: Sequence[Instruction],
    forward: Sequence[Instruction],
    state: Sequence[Instruction],
    outputs: Sequence[Value],
    guards: Sequence[Instruction] = (),
) -> list[Instruction]:
    """The values to save of the `forward` part of some instructions, to get `outputs` from.

    Either those that are used, or the state and what is costly, whichever takes less room.
    """

    def reached(saved: set[Instruction]) -> set[Instruction]:
        repeated = [x for x in instructions if x not in saved]
        return backward_slice(repeated, outputs, guards).needed & saved

    moving = forward_slice(forward, state)
    costly = set(filter(_is_costly, forward))
    used = costly | {x for x in moving if not x.primitive.graphs}
    sources = costly | {*state} | {x for x in forward if x in moving and _is_element(x)}
    chosen = min(reached(used), reached(sources), key=bytes_in)
    return [x for x in (*state, *forward) if x in chosen]


def _is_element(entry: Instruction) -> bool:
    return entry.primitive in READS and _shrinks(entry)


def saved_per_iteration(loop: Loop) -> int:
    """An estimate in bytes, which takes every operation to need its operands."""
    body = loop.body.instructions
    computing = [x for x in body if not (x.primitive.writes or _is_element(x))]
    operands = [x for entry in computing for x in entry.operands]
    return bytes_in(worth_saving(body, body, loop.state, operands))


def _block_length(count: int, state_bytes: int, saved: int) -> int | None:
    """The iterations between checkpoints, or None if there is no need or no gain."""
    block = round(math.sqrt(count * state_bytes / max(saved, 1)))
    is_needed = count * saved > MOST_SAVED and count >= _FEWEST_IN_BLOCKS
    return block if is_needed and 2 <= block <= count // 2 else None


def stop_with_checkpoints(
    tape: Tape, loop: Loop, initial: Sequence[Value], iteration: Iteration
) -> Sequence[Value]:
    """The same as `repeat_with_checkpoints`, for a loop that stops."""
    count, is_whole = loop.count, loop.emitted or loop.capacity or loop.count < _FEWEST_IN_BLOCKS
    block = None if is_whole else _block_length(count, bytes_in(initial), saved_per_iteration(loop))
    if block is None:
        return record_loop(tape, count, initial, iteration, stops=True)

    def around(tape: Tape, times: int, state: Sequence[Value], run: Iteration) -> Sequence[Value]:
        """A loop with a flag and a count of its own, in front of the whole of `state`."""

        def counted(inner: Tape, counter: Value, now: Sequence[Value]) -> list[Value]:
            after = run(inner, counter, now[2:])
            running = ufuncs.logical_and(after[RUNNING], ufuncs.less(after[STEPS], count))
            return [running, counter + 1, *after]

        return record_loop(tape, times, [state[RUNNING], zeros((), INDEX), *state], counted, True)[
            2:
        ]

    def run_block(outer: Tape, number: Value, state: Sequence[Value]) -> Sequence[Value]:
        first = number * block
        return around(outer, block, state, lambda inner, k, now: iteration(inner, k + first, now))

    return around(tape, -(-count // block), initial, run_block)


def repeat_with_checkpoints(
    tape: Tape, count: int, initial: Sequence[Value], iteration: Iteration, saved: int
) -> list[Value]:
    """`record_loop`, as a loop of loops if `saved` bytes for each iteration would be too many.

    The outer loop then saves the state, from which the reverse sweep runs each block again.
    """
    size, state_bytes = len(initial), bytes_in(initial)
    if (block := _block_length(count, state_bytes, saved)) is None:
        return list(record_loop(tape, count, initial, iteration))

    def run_from(first: Value | int) -> Iteration:
        return lambda inner, counter, state: iteration(inner, counter + first, state)

    def run_block(inner: Tape, counter: Value, state: Sequence[Value]) -> Sequence[Value]:
        return record_loop(inner, block, state, run_from(counter * block))

    blocks, rest = divmod(count, block)
    results = repeat_with_checkpoints(tape, blocks, initial, run_block, state_bytes)
    stacks = [reshape_to(x, (blocks * block, *x.shape[2:])) for x in results[size:]]
    if rest:
        results = list(record_loop(tape, rest, results[:size], run_from(blocks * block)))
        stacks = [concatenate(p, -p[0].ndim) for p in zip(stacks, results[size:], strict=True)]
    return results[:size] + stacks
