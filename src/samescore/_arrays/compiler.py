"""numba, set up for kernels: where their cache lies, and the shortcuts that make a process start sooner.

Only our own dispatchers are changed, so other numba code in the process compiles and caches as usual.
"""

import contextlib
import logging
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event

#: The shortcuts reach into numba, so later releases go without them until the tests have passed on one.
LAST_TRIED = (0, 68)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Says, once in a process, why it waits. numba sends the event only for what is not in the cache."""

    is_said = False

    def on_start(self, started: Any) -> None:
        if not self.is_said and started.data["dispatcher"].py_func.__module__.startswith("samescore."):
            self.is_said = True
            logging.getLogger("samescore.kernels").info(
                "Compiling kernels, which takes some seconds on first use. They are cached for later runs, and "
                "`samescore compile` does it ahead of time."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def dispatcher_of(function: Callable[..., Any], *, inner: bool = False) -> Any:
    """What compiles `function` for each combination of types, or loads it from the cache.

    An `inner` one serves other kernels alone, which saves compiling the code that takes Python's arguments.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": inner}
    function = _renamed(function) if inner else function
    try:
        dispatcher, is_cached = numba.njit(function, cache=True, **options), True
    except RuntimeError:  # Neither the installation nor the home folder is writable.
        dispatcher, is_cached = numba.njit(function, **options), False
    if numba.version_info.short <= LAST_TRIED and not numba.config.DISABLE_JIT:
        with contextlib.suppress(AttributeError, ImportError, RuntimeError):
            _ignore_literals(dispatcher)
            if not is_cached and (folder := _private_temporary_folder()):
                dispatcher._cache = _cache_in(folder, function)
            _load_without_the_compiler(dispatcher._cache)
    return dispatcher


def _renamed(function: Any) -> Any:
    """The cache goes by names, and must never hand an inner kernel to Python."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__qualname__ = f"{function.__qualname__}_inner"
    return twin


def _cache_in(folder: Path, function: Any) -> Any:
    """A cache in this folder for one function. `numba.config.CACHE_DIR` would move every library's cache."""
    from numba.core import caching

    _, in_tree, *_ = caching.CompileResultCacheImpl._locator_classes

    def get_cache_path(locator: Any) -> str:
        return str(folder / locator.get_suitable_cache_subpath(function.__code__.co_filename))

    locator = type("Locator", (in_tree,), {"get_cache_path": get_cache_path})
    storage = type("Storage", (caching.CompileResultCacheImpl,), {"_locator_classes": [locator]})
    return type("Cache", (caching.FunctionCache,), {"_impl_class": storage})(function)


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
