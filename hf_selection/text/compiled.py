"""Compiling a loop with numba."""

from collections.abc import Callable

from numba import njit


def compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """The function as machine code that releases the GIL, cached on disk wherever numba finds a writable folder."""
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # neither the package nor the user's home is writable, as in many containers
        return njit(nogil=True)(function)
