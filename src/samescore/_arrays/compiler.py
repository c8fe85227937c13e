"""numba, set up for kernels: where their cache lies, and the shortcuts that make a process start sooner."""

import contextlib
import functools
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numba

#: The shortcuts reach into numba, so later releases go without them until the tests have passed on one.
LAST_TRIED = (0, 68)


def dispatcher_of(function: Callable[..., Any], *, inner: bool = False) -> Any:
    """What compiles `function` for each combination of types, or loads it from the cache.

    An `inner` one serves other kernels alone, which saves compiling the code that takes Python's arguments.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": inner}
    dispatcher = _cached(functools.partial(numba.njit, _renamed(function) if inner else function, **options))
    if numba.version_info.short <= LAST_TRIED and not numba.config.DISABLE_JIT:
        with contextlib.suppress(AttributeError, ImportError):
            _ignore_literals(dispatcher)
            _load_without_the_compiler(dispatcher._cache)
            if numba.version_info.short == LAST_TRIED:
                _skip_declarations(dispatcher._compiler)
    return dispatcher


def _renamed(function: Any) -> Any:
    """The cache goes by names, and must never hand an inner kernel to Python."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__qualname__ = f"{function.__qualname__}_inner"
    return twin


def _cached(jit: Callable[..., Any]) -> Any:
    with contextlib.suppress(RuntimeError):  # Neither the installation nor the home folder is writable.
        return jit(cache=True)
    folder = _private_temporary_folder()
    if folder is None:
        return jit()
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return jit(cache=True)
    except RuntimeError:
        return jit()
    finally:
        numba.config.CACHE_DIR = theirs


def _private_temporary_folder() -> Path | None:
    """A lasting folder that only this user can write to, since whatever lies in the cache gets executed."""
    if not hasattr(os, "getuid"):
        return None
    try:
        folder = Path(tempfile.gettempdir(), f"samescore-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    private = status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700
    return folder if private and os.access(folder, os.W_OK) else None


def _ignore_literals(dispatcher: Any) -> None:
    """Left alone, numba compiles a callee once for a variable that starts as `0`, and again for any integer."""
    template_of, unliteral = dispatcher.get_call_template, numba.types.unliteral
    dispatcher.get_call_template = lambda types, named: template_of(tuple(map(unliteral, types)), named)


def _skip_declarations(compiler: Any) -> None:
    """numba builds an optimiser for every function that a module merely names. The code is the same without."""
    from numba.core.codegen import CPUCodeLibrary as Library

    compile_, optimise = compiler.compile, Library._optimize_functions

    def optimise_definitions(library: Any, module: Any) -> None:
        module.data_layout = library._codegen._data_layout
        defined = [function for function in module.functions if not function.is_declaration]
        optimise(library, SimpleNamespace(functions=defined))

    def compile_kernel(*signature: Any) -> Any:
        # numba holds its lock here, so no other library's code is compiled meanwhile.
        before, Library._optimize_functions = Library._optimize_functions, optimise_definitions
        try:
            return compile_(*signature)
        finally:
            Library._optimize_functions = before

    compiler.compile = compile_kernel


def _load_without_the_compiler(cache: Any) -> None:
    """Before it looks in its cache, numba loads all that it could compile, SciPy's linear algebra included.

    That is most of a small job's time, and compiled code needs only the runtime.
    """
    from numba.core.runtime import rtsys

    load, save, empty = cache._load_overload, cache.save_overload, cache.flush

    def load_overload(types: tuple[Any, ...], context: Any) -> Any:
        try:
            rtsys.initialize(context)
            found = load(types, context)
            # Ranks that save at the same moment can leave one combination of types under another's name.
            if found is not None and found.signature.args == tuple(types):
                return found
        except Exception:  # Whatever is wrong with the cache, compiling gets around it.
            with contextlib.suppress(OSError):
                empty()
        context.refresh()
        return None

    def save_overload(types: tuple[Any, ...], compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk slows the next start, but must not end this job.
            save(types, compiled)

    cache.load_overload, cache.save_overload = load_overload, save_overload
