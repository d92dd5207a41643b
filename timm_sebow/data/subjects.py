"""Which images show the same subject: copies, variants, bursts, frames of one video, repeated shots of one part."""

import math
import os
import re
import reprlib
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from torch import Tensor

from .appearance import ALIKE, common_hash, first_alike, scan_of
from .folds import members_of
from .splits import Split

# Images are compared in pairs only within cells of at most this many like ones.
CELL = 2048
# If clustering again leaves this share of the clusters, the next cuts would fall in nearly the same places.
SETTLED = 0.98
# The most numbers of a model's features that are compared.
MOST_FEATURES = 1024
# Groups of images join while their mean cosine is over this: by a model's features and colours, or by pixels alone.
ALIKE_BY_FEATURES = 0.3
ALIKE_BY_PIXELS = 0.4
# Those hold for up to this many. Among more, the nearest stranger's cosine grows as the root of their logarithm.
FEW_STRANGERS = 1000
# Where this share of the images are repeats, the data was shot that way, and less likeness is evidence enough.
MANY_REPEATS = 0.25
LENIENCE = 0.6
# A cosine must also stand this many standard deviations above that of strangers, but need not exceed the second.
STANDS_OUT = 3.5
BEYOND_DOUBT = 0.7
# Names are believed if the images that they group are this alike, and as a rule no more than this share of a class.
ALIKE_BY_NAME = 0.1
MOST_OF_CLASS = 0.6
# The hashes of a class that is one subject are never further apart than this.
MOST_SPREAD = 0.15
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{16,}")
_NUMBERED = re.compile(r"(.+?)[-_ .(]+[a-z]*[-_ ]?\d+\)?", re.I)


def find_subjects(split: Split, features: Tensor | None = None) -> np.ndarray:
    """Each image's subject, as numbers from 0. Subjects that the split states are joined by identical images alone.

    Args:
        features: A pretrained model's features [n, D], if they are at hand, of at most `MOST_FEATURES` numbers.
    """
    scan = scan_of(split)
    identical = _numbered([bytes(digest) for digest in scan.pixel_digests.numpy()])
    if split.subjects is not None:
        return joined(identical, split.subjects)

    labels = torch.tensor(split.labels)
    hashes = scan.hashes.float()
    names = _folders_and_stems(split)
    exports = [_ROBOFLOW.fullmatch(stem) for _, stem in names]
    subjects = joined(
        identical,
        _look_alikes(hashes, labels),
        # Originals in two classes may well have had one name.
        _numbered([match and (match[1], label) for match, label in zip(exports, split.labels, strict=True)]),
    )

    codes = _codes([scan.colours, hashes if features is None else features], labels)
    for keys in _keys_in_names(names):
        named = _numbered(keys)
        if _is_believable(named, codes, labels):
            subjects = joined(subjects, named)
            break
    codes = _means(codes, torch.from_numpy(subjects))
    subjects = _clusters(codes, ALIKE_BY_PIXELS if features is None else ALIKE_BY_FEATURES)[subjects]
    is_lone = _is_one_subject(hashes, labels, torch.from_numpy(subjects))[labels].numpy()
    return joined(subjects, np.where(is_lone, -1 - split.labels, np.arange(len(labels))))


def describe_subjects(subjects: np.ndarray, labels: np.ndarray, class_names: Sequence[str]) -> Iterator[str]:
    """What a run says of them."""
    count = len(np.unique(subjects))
    if count < len(subjects):
        yield f"{len(subjects):,} images show about {count:,} subjects. A subject's images are held out together."
    pairs = np.unique(np.stack([labels, subjects]), axis=1)
    lone = [class_names[label] for label in np.flatnonzero(np.bincount(pairs[0]) == 1).tolist()]
    if lone:
        yield f"{len(lone):,} class(es) have one subject, so they are learned but not judged: {reprlib.repr(lone)}."


def joined(*groupings: np.ndarray) -> np.ndarray:
    """The finest grouping [n] that keeps together whatever one of these does."""
    count = len(groupings[0])
    firsts = []
    for grouping in groupings:
        _, first, inverse = np.unique(grouping, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    edges = np.tile(np.arange(count), len(groupings)), np.concatenate(firsts)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _folders_and_stems(split: Split) -> list[tuple[str | None, str]]:
    """An image with no path has no folder, and an empty name."""
    names: list[tuple[str | None, str]] = []
    for file in split.files(range(len(split))):
        folder, name = os.path.split(file["path"]) if file and file["path"] else (None, "")
        names.append((folder, os.path.splitext(name)[0]))
    return names


def _numbered(keys: Sequence[Hashable]) -> np.ndarray:
    """A number for each key. Every None gets one of its own."""
    first: dict[Hashable, int] = {}
    return np.array([row if key is None else first.setdefault(key, row) for row, key in enumerate(keys)])


def _look_alikes(hashes: Tensor, labels: Tensor) -> np.ndarray:
    """For each image, the first of its class that looks like it."""
    originals = torch.arange(len(labels))
    for members in map(torch.from_numpy, members_of(labels.numpy())):
        common = common_hash(hashes[members])
        for cell in cells_of(hashes, members):
            first = first_alike(hashes[cell], hashes[cell], common)
            originals[cell] = cell[first].where(first >= 0, cell)
    return joined(originals.numpy(), originals.minimum(originals[originals]).numpy())


def _keys_in_names(names: Sequence[tuple[str | None, str]]) -> Iterator[list[Hashable]]:
    """What may name each image's subject: its name without the last number, as in clip7_0042, or else its folder."""
    numbered = [(folder, _NUMBERED.fullmatch(stem)) for folder, stem in names]
    yield [match and (folder, match[1]) for folder, match in numbered]
    yield [folder for folder, _ in names]


def _is_believable(grouping: np.ndarray, codes: Tensor, labels: Tensor) -> bool:
    """A shared name may mean one subject, or only one class, camera or exposure. The pictures tell which."""
    likeness = []
    class_sizes = labels.bincount()
    for members in members_of(grouping):
        if len(members) > 1:
            classes, counts = labels[members].unique(return_counts=True)
            group = codes[members]
            mean = (group.sum(0).square().sum() - group.square().sum()) / (len(group) * (len(group) - 1))
            fills_class = (counts > MOST_OF_CLASS * class_sizes[classes]).any()
            likeness += [0.0 if fills_class else float(mean)] * len(members)
    return bool(likeness) and float(np.median(likeness)) > ALIKE_BY_NAME


def _codes(parts: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Unit vectors [n, D], to which each of two descriptions of the images gives half."""
    widths = [part.shape[1] for part in parts]
    codes = torch.empty(len(labels), sum(widths))
    for part, columns in zip(parts, codes.split(widths, 1), strict=True):
        columns.copy_(part)
        _keep_peculiarities(columns, labels)
    return codes.div_(2**0.5)


def _keep_peculiarities(x: Tensor, labels: Tensor) -> None:
    """In place: unit vectors of how each image differs from its class. What many images vary in counts for less."""
    class_means = _means(x, labels)
    for chunk, own in zip(x.split(CELL), labels.split(CELL), strict=True):
        chunk -= class_means[own]
    variances, axes = torch.linalg.eigh(x.T @ x)
    spreads = variances.clamp(min=0).sqrt()
    floor = spreads.flip(0)[min(x.shape) // 10].clamp(min=1e-3 * float(spreads.max()) + 1e-12)
    whitening = axes / (spreads + floor)
    for chunk in x.split(CELL):
        chunk.copy_(F.normalize(chunk @ whitening))


def _is_one_subject(hashes: Tensor, labels: Tensor, subjects: Tensor) -> Tensor:
    """[K]. Subjects are found by how images differ from their class, which cannot show that a class has only one.

    Such a class is a picture unlike the other classes', and it varies no more than copies do, or than the usual subject
    does in data that is mostly repeats.
    """

    def spreads(groups: Tensor) -> tuple[Tensor, Tensor]:
        """Each group's summed hash, and the mean cosine between its members, taken from 1."""
        sizes = _sizes(groups)
        sums = _sums(hashes, groups)
        cosines = (sums.norm(dim=1).square() - sizes[:, 0]) / (sizes * (sizes - 1)).clamp(min=1)[:, 0]
        return sums, 1 - cosines

    class_hashes, class_spreads = spreads(labels)
    pictures = F.normalize(class_hashes)
    repeated = subjects.bincount()[subjects] > 1
    allowed = 1 - ALIKE
    if repeated.float().mean() > 0.5:
        usual = float(spreads(subjects)[1][subjects[repeated]].median())
        allowed = max(allowed, min(MOST_SPREAD, 1.5 * usual))
    is_lone = class_spreads < allowed
    for label in is_lone.nonzero()[:, 0].tolist():
        is_lone[label] = (pictures @ pictures[label] > 1 - 2 * allowed).sum() == 1
    return is_lone


def _sums(x: Tensor, groups: Tensor) -> Tensor:
    return torch.zeros(int(groups.max()) + 1, x.shape[1]).index_add_(0, groups, x)


def _means(x: Tensor, groups: Tensor) -> Tensor:
    """The product of two groups' mean codes is the mean cosine between their images."""
    return _sums(x, groups).div_(_sizes(groups))


def _sizes(labels: Tensor) -> Tensor:
    return labels.bincount().clamp(min=1)[:, None]


def cells_of(x: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """These rows, halved again and again along the axis of their greatest spread."""
    if len(rows) <= CELL:
        yield rows
        return
    sample = x[rows[torch.linspace(0, len(rows) - 1, CELL).long()]]
    sample = sample - sample.mean(0)
    axis = sample[0] + 1e-6
    for _ in range(8):
        axis = F.normalize(sample @ axis @ sample, dim=0)
    places = torch.cat([x[chunk] @ axis for chunk in rows.split(CELL)])
    for half in rows[places.argsort(stable=True)].chunk(2):
        yield from cells_of(x, half)


def _clusters(codes: Tensor, alike: float) -> np.ndarray:
    """Average linkage across classes, as one person or one backdrop may appear under several labels.

    A cut between two cells may part a subject, so large data is cut anew and clustered again.
    """
    alike *= math.sqrt(math.log(max(len(codes), FEW_STRANGERS), FEW_STRANGERS))
    clusters = _clusters_in_cells(codes, alike)
    if 1 - (clusters.max() + 1) / len(codes) > MANY_REPEATS:
        alike *= LENIENCE
        clusters = _clusters_in_cells(codes, alike)
    for _ in range(3 if len(codes) > CELL else 0):
        count = clusters.max() + 1
        clusters = _clusters_in_cells(_means(codes, torch.from_numpy(clusters)), alike)[clusters]
        if clusters.max() + 1 > SETTLED * count:
            break
    return clusters


def _spread(cosines: Tensor) -> float:
    """The standard deviation of strangers' cosines, by the median deviation among a few hundred rows of [n, n]."""
    step = max(1, len(cosines) // 256)
    sample = squareform(cosines[::step, ::step].numpy(), checks=False)
    return 1.48 * float(np.median(np.abs(sample - np.median(sample))))


def _clusters_in_cells(codes: Tensor, alike: float) -> np.ndarray:
    """The cells must not share a number, so each cluster takes that of one of its cell's rows."""
    clusters = np.arange(len(codes))
    for cell in cells_of(codes, torch.arange(len(codes))):
        members = codes[cell]
        cosines = (members @ members.T).fill_diagonal_(-1)
        # Most images are near no other. They cannot join a cluster, and would take most of the time.
        near = cosines.amax(1) >= alike
        if near.sum() > 1:
            least = max(alike, min(BEYOND_DOUBT, STANDS_OUT * _spread(cosines)))
            distances = 1 - squareform(cosines[near][:, near].numpy(), checks=False)
            found = fcluster(linkage(distances.clip(min=0), "average"), 1 - least, "distance")
            clusters[cell[near]] = cell[near].numpy()[found - 1]
    return np.unique(clusters, return_inverse=True)[1]
