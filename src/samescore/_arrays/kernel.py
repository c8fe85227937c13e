"""Compiled loops that cost nothing until they are first called."""

import functools
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` with numba on first use: cached on disk, without the GIL, in strict IEEE arithmetic.

    A kernel may call other kernels. Keep those in one file, because numba renews a cached kernel only when
    its own file changes. Each combination of dtypes and layouts compiles apart, and indices are not checked.
    """
    return cast(Function, _Kernel(function))


class _Kernel(functools.partial[Any]):
    """A `partial`, because its call goes to the compiled code without a Python frame in between."""

    def __new__(cls, function: Callable[..., Any]) -> "_Kernel":
        self = super().__new__(cls, lambda *arguments: self._dispatcher(*arguments))
        functools.update_wrapper(self, function)
        return self

    @functools.cached_property
    def _dispatcher(self) -> Any:
        dispatcher = _compile(vars(self)["__wrapped__"])
        self.__setstate__((dispatcher, (), {}, vars(self)))  # type: ignore[attr-defined]
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        """What numba reads when another kernel calls this one."""
        return self._dispatcher._numba_type_


def _compile(function: Callable[..., Any]) -> Any:
    import numba

    jit = functools.partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)
    except RuntimeError:  # Neither the installation nor the home folder is writable.
        folder = _private_temporary_folder()
    if folder is None:
        return jit()
    numba.config.CACHE_DIR = str(folder)
    return jit(cache=True)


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
