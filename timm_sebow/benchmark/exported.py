"""What an exported tree costs in onnxruntime."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..api import export
from ..config.base import Inference
from ..progress import say
from ..serving.onnx_files import session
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
    multi = _session(tree, "multi_path")
    single = _session(tree, "single_path")
    tree.to(memory_format=torch.channels_last)
    for batch_size in BATCH_SIZES:
        sides = [partial(milliseconds, model, batch_size, cpu) for model in (single, multi, tree)]
        ours, dense, eager = take_turns(sides, rounds)
        yield Ratio(f"onnxruntime over torch, single path, batch {batch_size}", "ms a batch", ours, eager)
        yield Ratio(f"onnxruntime, single path over multi-path, batch {batch_size}", "ms a batch", ours, dense)


def _session(tree: nn.Module, inference: Inference) -> Callable[[Tensor], object]:
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "tree.onnx")
        export(tree, path, inference)
        runner = session(path)
    return lambda images: runner.run(None, {"images": images.contiguous().numpy()})
