"""numba, set up for kernels: where their cache lies, and two shortcuts that make a process start sooner."""

import contextlib
import functools
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

#: The shortcuts reach into numba, so later releases go without them until the tests have passed on one.
LAST_TRIED = (0, 68)


def dispatcher_of(function: Callable[..., Any]) -> Any:
    """What compiles `function` for each combination of types, or loads it from the cache."""
    dispatcher = _cached(
        functools.partial(numba.njit, function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    )
    if numba.version_info.short <= LAST_TRIED and not numba.config.DISABLE_JIT:
        with contextlib.suppress(AttributeError, ImportError):
            _ignore_literals(dispatcher)
            _load_without_the_compiler(dispatcher._cache)
    return dispatcher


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
