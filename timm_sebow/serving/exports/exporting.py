"""A model as a graph that runs without this package: ONNX, or a `torch.export` program."""

import io
import json
from dataclasses import asdict
from itertools import chain

import torch
from torch import Tensor, fx, nn

from ...config.shared import MachineConfig
from ...core.hierarchy import SURE, sure_node
from ...core.labels import class_names
from ...core.memory import Remembering
from ...core.routed import hierarchy_of, with_routes
from ...core.targets import bias_of, targets_of
from ...data.batches import CPU
from ...data.pictures import STEPS, data_config
from ...errors import InputError, as_input_error
from ...files import atomic, check_new
from ...input_config import InputConfig
from ...progress import progress_bar, say, warn
from ...runs.saved.loading import NOT_FINITE
from ...training.runtime import measuring
from ..classifier import dialled, set_inference
from ..onnx_files import METADATA_VERSION, session
from ..settings import ExportConfig
from .pieces import cut
from .samples import Sampler, Samples, noise

CHECKED = 16
TOLERANCE = 0.01
# Protobuf's limit for a message is 2 GiB, and the nodes need some of that.
MAX_ONNX_WEIGHTS = 2_000_000_000


def export_model(config: ExportConfig) -> None:
    check_new(config.path)
    as_onnx = config.path.suffix.lower() == ".onnx"
    model = dialled(config, CPU)
    if as_onnx:
        _check_size(model)
    route_names = with_routes(model).route_names() if config.routes else None
    model.to(memory_format=torch.contiguous_format).requires_grad_(False)
    set_inference(model, config.inference)
    if isinstance(model, Remembering):
        model.settle_memory()

    with measuring(MachineConfig(device="cpu", precision="fp32", threads=config.threads)), torch.no_grad():
        inputs = data_config(model, pictures=config.data is not None)
        sampler = None if config.data is None else Sampler(config, model, inputs)
        samples = sampler.for_int8() if sampler and config.int8 else None
        images = sampler.any_images(CHECKED) if sampler else noise(CHECKED, inputs["input_size"])
        expected = model(images)
        if expected.isnan().any():
            raise InputError(NOT_FINITE)
        metadata = _metadata(model, inputs, route_names)
        with as_input_error("torch cannot export this model", RuntimeError):
            if as_onnx:
                content = _onnx(config, model, images, expected, metadata, samples)
            else:
                content = _program(model, images, expected, metadata)
    with atomic(config.path, new=True) as partial:
        partial.write_bytes(content)
    if config.int8 and getattr(model, "has_teacher", False):
        warn(
            "The promised agreement with the teacher does not hold for an int8 file, as every answer that int8 changes "
            "may be one more disagreement. To keep the promise, export without --int8."
        )


def _check_size(model: nn.Module) -> None:
    size = sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers()))
    if size > MAX_ONNX_WEIGHTS:
        raise InputError(
            f"The model's weights take {size / 1e9:.1f} GB, and an ONNX file holds {MAX_ONNX_WEIGHTS / 1e9:g} GB at "
            "most: export it to a .pt2 file."
        )


def _metadata(model: nn.Module, inputs: InputConfig, route_names: list[str] | None) -> dict[str, str]:
    names = class_names(model)
    values = {"format_version": METADATA_VERSION, "label_names": names, "preprocessing": inputs | {"steps": STEPS}}
    targets = targets_of(model)
    if targets:
        values["recall"] = list(map(asdict, targets))
    if route_names is not None:
        values["routes"] = route_names
        hierarchy = hierarchy_of(model)
        if hierarchy:
            titles = [hierarchy.title(node, names) for node in range(hierarchy.root + 1)]
            values["hierarchy"] = hierarchy.to_json() | {"titles": titles}
    return {name: json.dumps(value) for name, value in values.items()}


def _check(what: str, output: Tensor, expected: Tensor) -> None:
    """An image on the edge between two routes may take the other, so one in ten may differ."""
    if output.shape == expected.shape:
        close = (output.softmax(1) - expected.softmax(1)).abs().amax(1) <= TOLERANCE
        if (~close).sum() <= len(close) // 10:
            return
    raise InputError(f"The export of {what} does not give torch's answers, so no file was written.")


def _program(model: nn.Module, images: Tensor, expected: Tensor, metadata: dict[str, str]) -> bytes:
    # The file keeps its example, so that is none of the user's images. One image would fix the batch size at one.
    example = torch.zeros_like(images[:2])
    program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    _check("the model", program.module()(images), expected)
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # It has the paths of the machine that exported.
    content = io.BytesIO()
    torch.export.save(program, content, extra_files=metadata)
    return content.getvalue()


class _Grouper(nn.Module):
    def __init__(self, layout: list[list[int]], bias: Tensor) -> None:
        super().__init__()
        self.layout = layout
        self.bias = bias

    def forward(self, output: Tensor) -> Tensor:
        return sure_node((output - self.bias).log_softmax(1), self.layout, SURE)[0]


def _onnx(
    config: ExportConfig,
    model: nn.Module,
    images: Tensor,
    expected: Tensor,
    metadata: dict[str, str],
    samples: Samples | None,
) -> bytes:
    # These need the export extra, which a .pt2 file does not.
    from onnx.helper import set_model_props

    from .graphs import feeds, to_onnx
    from .joining import join
    from .quantising import comparison, quantise

    root = cut(model, images, config.routes, config.keep_known)
    graphs = {}
    with progress_bar("Exporting", len(list(root))) as bar:
        for piece, state in root.feed(images, least=len(images)):  # So that each is checked, whatever the routes.
            say(f"Exporting {piece.name}.")
            graphs[piece] = to_onnx(piece.part, state)
            few = [tensor[:4] for tensor in state]
            output = session(graphs[piece]).run(None, feeds(few))[0]
            _check(piece.name, torch.from_numpy(output), piece.part(*few)[0])
            bar.update()
    hierarchy = hierarchy_of(model)
    bias = bias_of(targets_of(model), expected.shape[1])
    grouper = to_onnx(_Grouper(hierarchy.layout, bias), [expected]) if config.routes and hierarchy else None

    joined = join(root, graphs, grouper)
    runner = session(joined)
    outputs = [runner.run(["output"], {"images": part.numpy()})[0] for part in images.split([1, len(images) - 1])]
    _check("the model", torch.cat([torch.from_numpy(output) for output in outputs]), expected)
    say(f"It gives torch's answers on {len(images)} images.")

    if samples:
        quantised = join(root, quantise(root, graphs, samples.calibration, samples.judged), grouper)
        say(comparison(joined, quantised, samples.reported))
        joined = quantised
    set_model_props(joined, metadata)
    return joined.SerializeToString()
