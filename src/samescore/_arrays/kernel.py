"""Compiled loops that cost nothing until they are first called."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` with numba on first use: cached on disk, without the GIL, in strict IEEE arithmetic.

    A kernel may call other kernels. Keep those in one file, because numba renews a cached kernel only when
    its own file changes. Each combination of dtypes and layouts compiles apart, and indices are not checked.
    Write reductions as loops: with one of NumPy's inside, loading the kernel imports SciPy's linear algebra.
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
        from samescore._arrays.compiler import dispatcher_of

        dispatcher = dispatcher_of(vars(self)["__wrapped__"])
        self.__setstate__((dispatcher, (), {}, vars(self)))  # type: ignore[attr-defined]
        return dispatcher

    @functools.cached_property
    def _inner(self) -> Any:
        from samescore._arrays.compiler import dispatcher_of

        return dispatcher_of(vars(self)["__wrapped__"], inner=True)

    @property
    def _numba_type_(self) -> Any:
        """What numba reads when another kernel calls this one."""
        return self._inner._numba_type_
