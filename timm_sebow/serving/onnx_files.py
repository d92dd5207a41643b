"""An exported `.onnx` file as a model, so that users can check what they ship."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..core.hierarchy import Hierarchy
from ..core.solver import KEEP_KNOWN, Answer
from ..core.targets import note_of
from ..data.pictures import range_notes
from ..errors import InputError, as_input_error, check_format
from ..training.tasks import AnswerTask, task_for

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession

METADATA_VERSION = 2
NEEDS_EXTRA = 'ONNX needs the export extra: in a clone, run pip install ".[export]".'


def session(graph: "ModelProto | bytes | Path") -> "InferenceSession":
    """onnxruntime on the CPU, with as many threads as torch has."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # Idle threads that spin would slow whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    content = graph if isinstance(graph, bytes | Path) else graph.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel(nn.Module):
    """A session of one of our files, which describes itself as a timm model does."""

    def __init__(self, runner: "InferenceSession") -> None:
        super().__init__()
        metadata = runner.get_modelmeta().custom_metadata_map
        if "label_names" not in metadata or "preprocessing" not in metadata:
            raise InputError("it does not state its classes and preprocessing, as a file from `sebow export` does")
        # The first exports state no version.
        check_format("it", json.loads(metadata.get("format_version", "1")), METADATA_VERSION)
        names = json.loads(metadata["label_names"])
        preprocessing = json.loads(metadata["preprocessing"])
        notes = range_notes(preprocessing.get("pixel_range"))
        if "recall" in metadata:
            notes.append(note_of(json.loads(metadata["recall"])))

        self.runner = runner
        self.outputs = [output.name for output in runner.get_outputs()]
        self.num_classes = len(names)
        self.pretrained_cfg = preprocessing | {"label_names": names, "notes": notes}
        self.routes: list[str] = json.loads(metadata.get("routes", "[]"))
        self.hierarchy = None
        if "hierarchy" in metadata:
            stated = json.loads(metadata["hierarchy"])
            self.hierarchy = Hierarchy.from_json({"parents": stated["parents"], "names": stated["names"]})

    def route_names(self) -> list[str]:
        return self.routes

    def answer(self, images: Tensor, keep_known: float = KEEP_KNOWN) -> Answer:
        """Preprocessed images [B, C, H, W] -> all that the graph says of them. `keep_known` was fixed by the export."""
        size = list(self.pretrained_cfg["input_size"])
        if list(images.shape[1:]) != size:
            raise InputError(f"The file takes images of shape {size}, not {list(images.shape[1:])}.")
        arrays = self.runner.run(self.outputs, {"images": images.float().cpu().contiguous().numpy()})
        values = dict(zip(self.outputs, (torch.from_numpy(array).to(images.device) for array in arrays), strict=True))
        taken = values.get("route", torch.zeros(len(images), dtype=torch.long))
        return Answer(values["output"].log_softmax(1), taken, values.get("unknown"))  # A plain timm model gives logits.


task_for.register(OnnxModel, AnswerTask)


def load_onnx(source: "str | os.PathLike[str] | InferenceSession") -> OnnxModel:
    """From a file that `export` wrote in any release, or from a session of one."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and not path.is_file():
        raise InputError(f"There is no file {source}.")
    if path and not find_spec("onnxruntime"):
        raise InputError(NEEDS_EXTRA)
    with as_input_error(f"Cannot load {path or 'the session'}", Exception):  # onnxruntime's errors have no common base.
        return OnnxModel(session(path) if path else source)
