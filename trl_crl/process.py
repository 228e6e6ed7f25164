"""Process-wide settings. Only entry points make them: importing the library changes none."""

import atexit
import ctypes
import gc
import importlib
import logging
import multiprocessing
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import forkserver
from multiprocessing.context import ForkServerContext

from trl_crl.errors import Interrupted, UserError

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from handing each update's buffers back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_MXFAST, 0)  # Each large allocation would first merge the small blocks that these hold.


def prepare() -> None:
    """Import the library, tune the allocator, and print our messages plainly."""
    keep_freed_memory()
    # torch's imports make many objects that live for good, which the collector would scan again and again.
    gc.disable()
    importlib.import_module("trl_crl.api")
    gc.freeze()
    gc.enable()
    atexit.register(gc.unfreeze)  # Or Triton's bindings would list their frozen objects as leaks.
    ours = logging.getLogger("trl_crl")
    ours.handlers, ours.propagate, ours.disabled = [logging.StreamHandler(sys.stdout)], False, False
    ours.setLevel(logging.INFO)
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)


def job_context() -> ForkServerContext:
    """Jobs fork from a server that has only done the imports: a clean start without their seconds.

    The server starts now, so that its imports go on beside the caller's.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["trl_crl.sweep"])
    forkserver.ensure_running()
    return context


@contextmanager
def exit_on_user_error(label: str = "") -> Iterator[None]:
    try:
        yield
    except UserError as error:
        print(f"{label}{error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        print(f"{label}Interrupted.", file=sys.stderr)
        sys.exit(Interrupted.exit_code)
