"""A process-wide setting of the C allocator. Only the command line and training apply it."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """Stop glibc from returning freed tensors' pages. Faulting them in again takes a quarter of a cached CPU step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(M_MMAP_THRESHOLD, 2**27):  # If glibc refuses the first setting, the second alone does harm.
            mallopt(M_TRIM_THRESHOLD, 2**30)
