"""A model as a graph that runs without this package: ONNX, or a `torch.export` program."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config.models import ExportConfig
from ..config.shared import MachineConfig
from ..data.augmentation import Request
from ..data.batches import CPU, open_sets
from ..data.pictures import STEPS, data_config
from ..errors import InputError, summary
from ..files import atomic, check_new
from ..forest import DeepForest
from ..hub.loading import NOT_FINITE, dialled
from ..models.hierarchy import SURE, sure_node
from ..models.labels import class_names
from ..progress import progress_bar, say
from ..reports.overview import route_names
from ..runs.evaluate import is_nested, renumbered
from ..runs.inputs import read_data
from ..training.runtime import Normalizer, runtime
from .pieces import Piece, cut

METADATA_VERSION = 1
# The most images of each split that are used.
SAMPLE = {"train": 256, "validation": 1000, "test": 1000}
BATCH, CHECKED, TIMED = 16, 16, 48
TOLERANCE = 0.01


def export_model(config: ExportConfig) -> None:
    check_new(config.output)
    model = dialled(config, CPU).to(memory_format=torch.contiguous_format).requires_grad_(False)
    if hasattr(model, "set_inference"):
        model.set_inference(config.inference)
    if config.routes and not (hasattr(model, "answer") or isinstance(model, DeepForest)):
        raise InputError(f"Only trees and forests have routes, and this is a {type(model).__name__}.")
    with runtime(MachineConfig(device="cpu", precision="fp32")) as accelerator, torch.no_grad():
        inputs = data_config(model, pictures=config.data is not None)
        splits = {} if config.data is None else _splits(config, model, inputs, accelerator)
        images = _first(splits["validation"], CHECKED) if splits else _noise(inputs["input_size"])
        if (expected := model(images)).isnan().any():
            raise InputError(NOT_FINITE)
        metadata = _metadata(model, inputs, config.routes)
        try:
            if config.output.suffix.lower() == ".pt2":
                content = _program(model, images, expected, metadata)
            else:
                content = _onnx(config, model, images, expected, metadata, splits)
        except RuntimeError as error:
            raise InputError(f"torch cannot export this model: {summary(error)}.") from error
    with atomic(config.output, new=True) as partial:
        partial.write_bytes(content)


def _metadata(model: Any, inputs: dict[str, Any], routes: bool) -> dict[str, str]:
    values = {"format_version": METADATA_VERSION, "label_names": class_names(model)}
    values["preprocessing"] = inputs | {"steps": STEPS}
    if routes and hasattr(model, "answer"):
        values["routes"] = route_names(model)
    if routes and (groups := getattr(model, "hierarchy", None)):
        titles = [groups.title(node, class_names(model)) for node in range(groups.root + 1)]
        values["hierarchy"] = groups.to_json() | {"titles": titles}
    return {name: json.dumps(value) for name, value in values.items()}


def _splits(config: ExportConfig, model: Any, inputs: dict[str, Any], accelerator: Any) -> dict[str, Any]:
    """For each split, a function that yields batches of a sample of it."""
    data = read_data(config, accelerator, nested=is_nested(model, config))
    parts = {name: renumbered(split, data.class_names, model) for name, split in data.splits.items()}
    source = parts.pop("train", None) or parts.pop(next(iter(parts)))
    if "validation" not in parts:  # The share that a run holds out, or more where that would be few.
        source, parts["validation"] = source.hold_out(
            config.validation_share or (0.1 if len(source) > 5000 else 0.3), config.seed
        )
    generator = torch.Generator().manual_seed(config.seed)
    samples = {
        name: split.select((torch.randperm(len(split), generator=generator) < SAMPLE[name]).numpy())
        for name, split in ({"train": source} | parts).items()
    }
    sets, normalize = open_sets(replace(data, splits=samples), inputs, config.workers, True), Normalizer(inputs, CPU)

    def reader(name: str) -> Callable[[], Iterator[tuple[Tensor, Tensor]]]:
        requests = list(map(Request, torch.randperm(len(sets[name]), generator=generator).split(BATCH)))
        return lambda: ((normalize(pixels).contiguous(), labels) for pixels, labels in sets[name].batches(requests))

    return {name: reader(name) for name in sets}


def _first(batches: Any, count: int) -> Tensor:
    images = torch.cat([batch for (batch, _), _ in zip(batches(), range(-(-count // BATCH)), strict=False)])[:count]
    return images if len(images) > 1 else images.repeat(2, 1, 1, 1)


def _noise(input_size: Any) -> Tensor:
    """Smooth, as white noise would send every image the same way."""
    noise = torch.randn(CHECKED, input_size[0], 4, 4, generator=torch.Generator().manual_seed(0))
    return F.interpolate(noise, tuple(input_size[1:]), mode="bicubic")


def _check(what: str, ours: Any, expected: Tensor) -> None:
    """An image on the edge between two routes may take the other, so one in ten may differ."""
    ours = torch.as_tensor(ours)
    close = (ours.softmax(1) - expected.softmax(1)).abs().amax(1) <= TOLERANCE if ours.shape == expected.shape else None
    if close is None or (~close).sum() > len(close) // 10:
        raise InputError(f"The export of {what} does not give torch's answers, so no file was written.")


def _program(model: nn.Module, images: Tensor, expected: Tensor, metadata: dict[str, str]) -> bytes:
    # One image would fix the batch size at one.
    program = torch.export.export(model, (images[:2].clone(),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    _check("the model", program.module()(images), expected)
    torch.export.save(program, content := io.BytesIO(), extra_files=metadata)
    return content.getvalue()


class _Grouper(nn.Module):
    def __init__(self, layout: list[list[int]]) -> None:
        super().__init__()
        self.layout = layout

    def forward(self, output: Tensor) -> Tensor:
        return sure_node(output, self.layout, SURE)[0]


def _onnx(
    config: ExportConfig, model: Any, images: Tensor, expected: Tensor, metadata: dict[str, str], splits: dict[str, Any]
) -> bytes:
    from onnx.helper import set_model_props

    from .graphs import feeds, join, session, to_onnx

    root, graphs = cut(model, config.inference == "single_path", config.routes, config.keep_known), {}
    with progress_bar("Exporting", len(list(root))) as bar:
        for piece, state in root.feed(images, least=len(images)):  # So that each is checked, whatever the routes.
            say(f"Exporting {piece.name}.")
            graphs[piece] = to_onnx(piece.part, state)
            few = [each[:4] for each in state]
            _check(piece.name, session(graphs[piece]).run(None, feeds(few))[0], piece.part(*few)[0])
            bar.update()
    groups = config.routes and getattr(model, "hierarchy", None)
    grouper = to_onnx(_Grouper(groups.layout), [expected]) if groups else None
    joined = join(root, graphs, grouper)
    runner = session(joined)
    answers = [runner.run(["output"], {"images": part.numpy()})[0] for part in images.split([1, len(images) - 1])]
    _check("the model", torch.cat(list(map(torch.from_numpy, answers))), expected)
    say(f"It gives torch's answers on {len(images)} images.")
    if config.int8:
        joined = _int8(root, graphs, grouper, splits)
    set_model_props(joined, metadata)
    return joined.SerializeToString()


def _int8(root: Piece, graphs: Any, grouper: Any, splits: dict[str, Any]) -> Any:
    from .graphs import join
    from .quantising import milliseconds, quantise, score

    timed, split = _first(splits["validation"], TIMED), "test" if "test" in splits else "validation"
    chosen = quantise(root, graphs, splits["train"], splits["validation"], timed)
    models = [join(root, each, grouper) for each in (graphs, chosen)]
    count = sum(len(labels) for _, labels in splits[split]())
    lines = [
        f"Accuracy is on {count:,} {split} images, and latency for one image:",
        "",
        "|      |     MB |      ms | accuracy |",
    ]
    lines.append("|------|-------:|--------:|---------:|")
    for name, each, time in zip(
        ("fp32", "int8"), models, milliseconds(models, _first(splits[split], TIMED)), strict=True
    ):
        lines.append(
            f"| {name} | {each.ByteSize() / 1e6:>6.2f} | {time:>7.2f} | {score(each, splits[split]).accuracy:>8.2%} |"
        )
    say("\n".join(lines))
    return models[1]
