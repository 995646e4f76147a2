"""When glibc's allocator keeps freed memory, and when it gives it back."""

import ctypes
import os
import platform
import threading
import time
from functools import cache

# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD keep a large request's buffers for the next, whose page faults would cost a
# sixth of its time. M_ARENA_MAX keeps all threads in the main heap, the only one whose top `malloc_trim` releases.
_MALLOC_OPTIONS = {-1: 2**25, -3: 2**24, -8: 1}
_TRIM_SECONDS = 5.0


@cache
def manage_heap() -> None:
    """Call it before any thread starts: a heap that one has made stays in use, by later threads too."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in _MALLOC_OPTIONS.items():
            libc.mallopt(parameter, value)
        os.environ["MALLOC_ARENA_MAX"] = "1"  # Child processes start threads before they get here.
        threading.Thread(target=_keep_trimming, args=(libc,), name="trim", daemon=True).start()


def _keep_trimming(libc: ctypes.CDLL) -> None:
    """`free` returns nothing that lies below a live block, so a process would stay at its highest peak, and creep."""
    while True:
        time.sleep(_TRIM_SECONDS)
        libc.malloc_trim(0)
