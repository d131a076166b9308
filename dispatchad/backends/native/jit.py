"""Turning IR into machine code for this processor. Every call into LLVM is made from here."""

import ctypes
import functools
import queue
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import llvmlite.binding as llvm

from dispatchad.backends.native.kernel import NAME
from dispatchad.errors import BackendError
from dispatchad.forks import lock_against_forks
from dispatchad.private_names import dispose_pass_manager

Result = TypeVar("Result")
_EXPORTED = re.compile(r"^define \w+ @(\w+)", re.MULTILINE)
# What the C runtime of Windows exports in place of the standard's names.
_ALIASES = {"hypotf": "_hypotf"}
# A pointer for the linker to fill in. It fills in none if any symbol is missing, and says nothing.
_PROBE = "@dispatchad_probe = external global i8\n@linked = constant ptr @dispatchad_probe"
_lock = lock_against_forks()
# The engines and contexts of dead code. The next compilation frees them, as a finaliser might be
# interrupted or forked within LLVM.
_retired: list[tuple[llvm.ExecutionEngine, llvm.ContextRef]] = []


def _off_main_thread(work: Callable[[], Result]) -> Result:
    """Do `work` under the lock, and off the main thread, which is where Ctrl-C strikes.

    Interrupted between two of its steps, llvmlite keeps its own lock or frees an object twice.
    """
    outcomes: queue.SimpleQueue[Result | BaseException] = queue.SimpleQueue()

    def report() -> None:
        try:
            with _lock:
                outcomes.put(work())
        except BaseException as error:
            outcomes.put(error)

    thread = threading.Thread(target=report, name="dispatchad compiler")
    is_aside = threading.current_thread() is threading.main_thread() and _starts(thread)
    if not is_aside:
        report()
    outcome = outcomes.get()
    if is_aside:
        thread.join()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _starts(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:  # the system has no thread to spare, or Python is exiting
        return False
    return True


@functools.cache
def _processor() -> tuple[str, str, str]:
    """Its triple, name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@functools.cache
def has_fused_multiply_add() -> bool:
    triple, _, features = _off_main_thread(_processor)
    return "+fma" in features.split(",") or triple.startswith(("aarch64", "arm64"))


class VectorUnit(NamedTuple):
    lanes: int  # doubles in a register
    registers: int


@functools.cache
def vector_unit() -> VectorUnit:
    triple, _, features = _off_main_thread(_processor)
    if "+avx512vl" in features.split(","):
        return VectorUnit(8, 32)
    if "+avx" in features.split(","):
        return VectorUnit(4, 16)
    return VectorUnit(2, 32 if triple.startswith(("aarch64", "arm64")) else 16)


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Only move variables into registers. The text has its vectors already."""
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, builder)
    dispose_pass_manager(passes)


def _free_retired() -> None:
    while _retired:
        engine, context = _retired.pop()
        engine.close()  # before the context that its module lives in
        context.close()


def _link(engine: llvm.ExecutionEngine, module: llvm.ModuleRef) -> None:
    """Finish the machine code, or raise if it would call a function that this process lacks.

    The probe finds the calls that the module does not declare, which LLVM adds as it compiles.
    """
    for name, alias in _ALIASES.items():
        if not llvm.address_of_symbol(name) and (found := llvm.address_of_symbol(alias)):
            llvm.add_symbol(name, found)
    declared = [f.name for f in module.functions if f.is_declaration]
    missing = [x for x in declared if not x.startswith("llvm.") and not llvm.address_of_symbol(x)]
    if not missing:
        llvm.add_symbol("dispatchad_probe", id(None))  # any address will do
        engine.finalize_object()
    if missing or not ctypes.c_void_p.from_address(engine.get_global_value_address("linked")):
        raise BackendError(
            f"native code needs {', '.join(missing) or 'a support routine'}, which this "
            "system's C library lacks. Pass backend='numpy' or 'jax'"
        )


class Code:
    """One compiled module. Its functions stay callable while this object lives."""

    def __init__(self, text: str, effort: int, optimise: bool = False) -> None:
        self.addresses = _off_main_thread(functools.partial(self._compile, text, effort, optimise))

    def _compile(self, text: str, effort: int, optimise: bool) -> dict[str, int]:
        _free_retired()
        triple, name, features = _processor()
        machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu=name, features=features, opt=effort, jit=True
        )
        # A context of its own, as LLVM never frees the constants that one has seen.
        context = llvm.create_context()
        module = llvm.parse_assembly(f"{text}\n{_PROBE}", context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if optimise:
            _optimise(module, machine)
        engine = llvm.create_mcjit_compiler(module, machine)
        weakref.finalize(self, _retired.append, (engine, context)).atexit = False
        _link(engine, module)
        return {name: engine.get_function_address(name) for name in _EXPORTED.findall(text)}


class CompiledKernel:
    def __init__(self, code: Code, name: str) -> None:
        self.code, self.address = code, code.addresses[name]


_kernels: weakref.WeakValueDictionary[str, CompiledKernel] = weakref.WeakValueDictionary()


def compile_kernels(texts: Iterable[str], declarations: set[str]) -> dict[str, CompiledKernel]:
    """The machine code for each kernel. One that a living tape uses is not compiled again."""
    found = {text: _kernels.get(text) for text in texts}
    names = {text: f"kernel{i}" for i, text in enumerate(found) if found[text] is None}
    if names:
        functions = [text.replace(NAME, name, 1) for text, name in names.items()]
        code = Code("\n".join([*sorted(declarations), *functions]), effort=2, optimise=True)
        for text, name in names.items():
            found[text] = _kernels[text] = CompiledKernel(code, name)
    return {text: kernel for text, kernel in found.items() if kernel is not None}
