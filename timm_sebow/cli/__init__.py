"""The `sebow` command: arguments in, messages out."""

import os
import sys
from collections.abc import Sequence

import torch

from ..errors import DivergedError, InputError
from .parsing import parse


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, as if `args` were typed after `sebow`."""
    try:
        parse(sys.argv[1:] if args is None else args)()
    except (InputError, DivergedError, OSError) as error:
        # Every process meets the same bad input, and one sentence is enough. A system error may be one process's own.
        if isinstance(error, OSError) or os.environ.get("RANK", "0") == "0":
            print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except (MemoryError, torch.OutOfMemoryError):
        print("error: Out of memory: lower --batch-size, --img-size or --width.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Stopped. A search or a training run resumes if you repeat the command.", file=sys.stderr)
        sys.exit(130)
