"""What `metrics.json` holds, as a run fills it in. docs/formats.md explains each key."""

from typing import TypedDict

from ..heads.recall import Met
from ..records import ImitationRecord, LooksRecord
from ..reports.results import Final
from ..training.epochs import Curve
from ..training.runtime import Hardware


class DataRecord(TypedDict):
    name: str
    credit: str | None


class ProbeRecord(TypedDict):
    """A linear probe on the mother of an inherited tree, with its accuracy on each split."""

    mother: str
    macs: int
    accuracy: dict[str, float]


class BeforeRecord(TypedDict):
    """The model of `--init`, before it was fine-tuned."""

    split: str
    accuracy_single_path: float


class SamplingError(TypedDict):
    """How many subjects a split shows, and the standard error that this leaves its balanced accuracy."""

    subjects: int
    standard_error: float


class BaselineRecord(TypedDict):
    width: list[int]
    curves: Curve
    final: Final


class Header(TypedDict):
    """What is known when a run begins."""

    format_version: int
    job: str
    requested: dict[str, object]
    fingerprint: str | None
    data: DataRecord
    settings: dict[str, object]
    versions: dict[str, str]
    hardware: Hardware
    images: dict[str, int]
    class_names: list[str]


class RunMetrics(Header, total=False):
    final: Final
    recall: list[Met]
    report: str

    # Of `fit`
    looks: LooksRecord
    imitation: ImitationRecord
    cross_validation: Final
    seconds: dict[str, float]

    # Of `search` and `train`
    recipe: dict[str, object]
    views: dict[str, bool]
    curves: Curve
    kept_epoch: int
    validation: Final
    validation_error: SamplingError
    probe: ProbeRecord
    teacher: Curve
    before: BeforeRecord

    # Of `search`
    search_recipe: dict[str, object]
    selection: dict[str, object]
    baseline: BaselineRecord
