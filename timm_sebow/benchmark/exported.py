"""What an exported tree costs in onnxruntime."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
from accelerate import Accelerator

from ..api import export
from ..models.tree import INFERENCES
from ..progress import say
from .inference import BATCH_SIZES, TOPOLOGIES, milliseconds, sample_images, spread_traffic
from .timing import Ratio, take_turns


@torch.no_grad()
def onnxruntime_against_torch(accelerator: Accelerator, width: int, rounds: int) -> Iterator[Ratio]:
    """On the CPU and in fp32, with the same number of threads."""
    if not (find_spec("onnxruntime") and find_spec("onnxscript")):
        say("onnxruntime: skipped, as the export extra is not installed.")
        return
    cpu = torch.device("cpu")
    tree = timm.create_model("sebow_a_vgg13", width=width, topology=TOPOLOGIES[1], inference="single_path").eval()
    spread_traffic(tree, sample_images(cpu))
    multi, single = (_session(tree, inference) for inference in INFERENCES)
    tree.to(memory_format=torch.channels_last)
    for batch_size in BATCH_SIZES:
        sides = [partial(milliseconds, model, batch_size, cpu) for model in (single, multi, tree)]
        ours, dense, eager = take_turns(sides, rounds)
        yield Ratio(f"onnxruntime over torch, single path, batch {batch_size}", "ms a batch", ours, eager)
        yield Ratio(f"onnxruntime, single path over multi-path, batch {batch_size}", "ms a batch", ours, dense)


def _session(tree: Any, inference: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads that spin would slow the side whose turn is next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with TemporaryDirectory() as scratch:
        export(tree, path := Path(scratch, "tree.onnx"), inference)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images.contiguous().numpy()})
