"""Where a class tree comes from: the classes' features, or the user."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch.nn.functional as F
import yaml
from scipy.cluster.hierarchy import linkage
from torch import Tensor

from ..errors import InputError, summary
from .hierarchy import MAX_DEPTH, Hierarchy

# A group that is nearly as loose as its parent says nothing more, so its members join the parent, up to this many.
NEARLY = 0.85
MOST_MEMBERS = 6
MAX_CLUSTERED = 10_000
MAX_FILE_BYTES = 2_000_000
Nest = int | tuple[str | None, list["Nest"]]
"""A class, or a group's name and members."""


def found_hierarchy(directions: Tensor) -> Hierarchy:
    """Groups of the classes whose directions [K, D] are alike."""
    classes = len(directions)
    return hierarchy_from(clustered(range(classes), directions), classes) if classes > 1 else Hierarchy.flat(classes)


def clustered(labels: Sequence[int], directions: Tensor, depth: int = 1) -> Nest:
    """Ward's clustering of these classes, by their directions [len(labels), D]. The whole group is at this depth."""
    count = len(labels)
    if count == 1:
        return labels[0]
    if count > MAX_CLUSTERED:
        return None, list(labels)
    merges = linkage(F.normalize(directions.double()).nan_to_num().numpy(), "ward")

    def height(node: int) -> float:
        return merges[node - count, 2] if node >= count else -1.0

    def nest(node: int, depth: int) -> Nest:
        if node < count:
            return labels[node]
        members = [node]
        while True:
            loosest = max(members, key=height)
            says_little = len(members) < MOST_MEMBERS and height(loosest) >= NEARLY * height(node)
            if loosest < count or not (says_little or depth >= MAX_DEPTH):
                return None, [nest(member, depth + 1) for member in sorted(members)]
            members.remove(loosest)
            members += map(int, merges[loosest - count, :2])

    return nest(2 * count - 2, depth)


def folder_hierarchy(groups: Sequence[Sequence[str]]) -> Hierarchy:
    """From the folders above each class."""

    def members(labels: list[int], depth: int) -> list[Nest]:
        names = dict.fromkeys(groups[label][depth] for label in labels if len(groups[label]) > depth)
        inner = {name: [label for label in labels if groups[label][depth : depth + 1] == [name]] for name in names}
        loose: list[Nest] = [label for label in labels if len(groups[label]) == depth]
        return [*((name, members(inside, depth + 1)) for name, inside in inner.items()), *loose]

    return hierarchy_from((None, members(list(range(len(groups))), 0)), len(groups))


def given_hierarchy(source: object, class_names: Sequence[str]) -> Hierarchy:
    """From a YAML file or its contents: groups map to lists of classes, or to more groups.

    Classes that it leaves out stand at the top.
    """
    where = source if isinstance(source, str) else "hierarchy"
    number = {_key(name).casefold(): label for label, name in enumerate(class_names)}
    number |= {_key(name): label for label, name in enumerate(class_names)}
    seen: set[int] = set()

    def members(value: object, depth: int) -> Iterator[Nest]:
        if depth > 2 * MAX_DEPTH:
            raise InputError(f"The groups of {where} are nested more than {MAX_DEPTH} deep.")
        if isinstance(value, Mapping):
            for name, inside in value.items():
                if inside:
                    yield _key(name), list(members(inside, depth + 1))
                else:
                    yield label_of(name)
        elif isinstance(value, list | tuple):
            if not value:
                raise InputError(f"{where} has an empty list.")
            for member in value:
                yield from members(member, depth + 1)
        else:
            yield label_of(value)

    def label_of(name: object) -> int:
        label = number.get(_key(name), number.get(_key(name).casefold()))
        if label is None:
            raise InputError(f"{where} names {name!r}, which is not a class of the data, nor a group with members.")
        if label in seen:
            raise InputError(f"{where} names the class {name!r} twice, and a class can be in one place only.")
        seen.add(label)
        return label

    content = _read_yaml(Path(source).expanduser()) if isinstance(source, str) else source
    if not content or not isinstance(content, Mapping | list | tuple):
        raise InputError(f"{where} must map each group to its classes, such as `birds: [ibis, flamingo]`.")
    top = list(members(content, 0))
    top += [label for label in range(len(class_names)) if label not in seen]
    return hierarchy_from(top[0] if len(top) == 1 else (None, top), len(class_names))


class _Loader(yaml.BaseLoader):
    """Every value stays text, so that classes such as `no` and `007` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"a group is given twice, from line {node.start_mark.line + 1}")
        return mapping


def _read_yaml(path: Path) -> object:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"--hierarchy takes the word folders, or a YAML file of at most 2 MB, and {path} is neither.")
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{path} is not YAML in UTF-8: {' '.join(str(error).split())[:200] or summary(error)}."
        ) from error


def _key(name: object) -> str:
    return unicodedata.normalize("NFC", str(name).replace("\N{NO-BREAK SPACE}", " ").strip())


def hierarchy_from(root: Nest, classes: int) -> Hierarchy:
    parents: dict[int, int] = {}
    names: list[str | None] = []

    def number(nest: Nest) -> int:
        if isinstance(nest, int):
            return nest
        members = [number(member) for member in nest[1]]
        names.append(nest[0])
        parents.update(dict.fromkeys(members, classes + len(names) - 1))
        return classes + len(names) - 1

    number(root)
    return Hierarchy.from_json({"parents": [parents[node] for node in range(len(parents))], "names": names})
