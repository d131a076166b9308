"""Turning IR into machine code for this processor."""

import functools
import threading
import weakref
from collections.abc import Iterable

import llvmlite.binding as llvm

from dispatchad.backends.native.loops import NAME

_lock = threading.RLock()


@functools.cache
def _features() -> str:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system
        return ""


def has_fused_multiply_add() -> bool:
    return "+fma" in _features().split(",") or llvm.get_process_triple().startswith(
        ("aarch64", "arm64")
    )


class Code:
    """One compiled module. Its functions stay callable while this object lives."""

    def __init__(self, text: str, effort: int, optimise: bool = False) -> None:
        with _lock:
            features = _features()
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
                cpu=llvm.get_host_cpu_name(), features=features, opt=effort, jit=True
            )
            # A context of its own, as LLVM never frees the constants that one has seen.
            context = llvm.create_context()
            module = llvm.parse_assembly(text, context)
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            if optimise:
                options = llvm.create_pipeline_tuning_options(speed_level=effort)
                options.loop_vectorization, options.slp_vectorization = True, False
                builder = llvm.create_pass_builder(machine, options)
                builder.getModulePassManager().run(module, builder)
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()
        weakref.finalize(self, _dispose, self._engine, context).atexit = False

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


def _dispose(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    engine.close()  # before the context that its module lives in
    context.close()


class CompiledKernel:
    def __init__(self, code: Code, name: str) -> None:
        self.code, self.address = code, code.address(name)


_kernels: weakref.WeakValueDictionary[str, CompiledKernel] = weakref.WeakValueDictionary()


def compile_kernels(texts: Iterable[str], declarations: set[str]) -> dict[str, CompiledKernel]:
    """The machine code for each kernel. One that a living tape uses is not compiled again."""
    with _lock:
        found = {text: _kernels.get(text) for text in texts}
        names = {text: f"kernel{i}" for i, text in enumerate(found) if found[text] is None}
        if names:
            functions = [text.replace(NAME, name, 1) for text, name in names.items()]
            code = Code("\n".join([*sorted(declarations), *functions]), effort=2, optimise=True)
            for text, name in names.items():
                found[text] = _kernels[text] = CompiledKernel(code, name)
        return {text: kernel for text, kernel in found.items() if kernel is not None}
