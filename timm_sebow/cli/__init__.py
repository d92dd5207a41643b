"""The `sebow` command: arguments in, messages out. Nothing else in the package prints or exits."""

import io
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import torch
from tqdm import tqdm

from .. import __version__
from ..errors import DivergedError, InputError
from ..machine import keep_freed_memory
from ..progress import LOG, is_first_process, printable
from .parsing import parse

_OUT_OF_MEMORY = "error: Out of memory: lower --batch-size, --img-size or --width, or raise --accumulation-steps."
_FIRST_PROCESS_SECONDS = 3


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, as if `args` were typed after `sebow`. By default they are those of this process."""
    args = sys.argv[1:] if args is None else args
    if list(args) == ["--version"]:
        print(f"timm-sebow {__version__}")
        return
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows would take a legacy code page.
    try:
        command, config = parse(args)
        if command not in ("fit", "search", "train", "benchmark") and not is_first_process():
            return  # The other commands make no Accelerator, so each process would do all the work.
        from . import commands  # Only now, so that --help and mistyped flags are answered without its libraries.

        if command in ("search", "train", "benchmark"):
            keep_freed_memory()
        with _printed_log():
            commands.run(command, config)
    except (InputError, DivergedError, OSError) as error:
        _stop(f"error: {error}")
    except (MemoryError, torch.OutOfMemoryError):
        _stop(_OUT_OF_MEMORY)
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):
            raise
        _stop(_OUT_OF_MEMORY)
    except KeyboardInterrupt:
        _stop("Stopped. A run resumes if you repeat the command.", 130)
    if "RANK" in os.environ and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _stop(message: str, status: int = 1) -> NoReturn:
    if not is_first_process():
        # If the first process meets the same error, it prints it meanwhile, and the launcher ends this one.
        time.sleep(_FIRST_PROCESS_SECONDS)
        message = f"{message} (process {os.environ['RANK']})"
    print(printable(message), file=sys.stderr)
    sys.exit(status)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        with tqdm.external_write_mode():
            print(prefix + record.getMessage(), flush=True)


@contextmanager
def _printed_log() -> Iterator[None]:
    printer = _Printer()
    level = LOG.level
    LOG.addHandler(printer)
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.removeHandler(printer)
        LOG.setLevel(level)
