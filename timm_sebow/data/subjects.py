"""Which images show the same subject: copies, variants, bursts, frames of one video, repeated shots of one part.

The evidence has an order: a stated subject, identical pixels, names that the pictures bear out, and last likeness.
"""

import math
import os
import re
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import compress, pairwise

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageFilter
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from torch import Tensor

from .appearance import ALIKE, common_hash, first_alike, scan_of
from .decoding import Reader
from .folds import members_of
from .splits import Split, number_of, split_named

# Images are compared in pairs only within cells of at most this many like ones.
CELL = 2048
# If clustering leaves this share of the clusters, the next cuts would fall in nearly the same places.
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
# A recording is cut where it jumps this many times its usual step, and about as far as between any two of its frames.
JUMP = 1.75
NEARLY_STRANGERS = 0.75
LEAST_FRAMES = 8
# Frames of one scene differ by less than this many grey levels from some pixel nearby. Ink on a form does not.
INK = 40
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{16,}")
_NUMBERED = re.compile(r"(.*?)(\d{1,18})\)?")
# The columns of `Clues.names`. The file clips/a7_0042.jpg is number 42 of the series a7_ in the folder clips.
FOLDER, SERIES, NUMBER, ORIGINAL = range(4)


@dataclass(frozen=True)
class Clues:
    """What may show the subjects of n images: parts of their `Scan`, their labels [n], and their `names` [n, 4].

    Names are given as numbers, which are -1 where an image has none.
    """

    pixel_digests: Tensor
    hashes: Tensor
    colours: Tensor
    labels: Tensor
    names: Tensor

    @staticmethod
    def of(split: Split) -> "Clues":
        scan = scan_of(split)
        paths = (file["path"] if file else None for file in split.files(range(len(split))))
        names = torch.tensor(list(map(_name_parts, paths, split.labels.tolist())))
        return Clues(scan.pixel_digests, scan.hashes, scan.colours, torch.tensor(split.labels), names)


def _name_parts(path: str | None, label: int) -> tuple[int, int, int, int]:
    if not path:
        return -1, -1, -1, -1
    folder, name = os.path.split(path)
    folder = _without_splits(folder)
    stem = os.path.splitext(name)[0]
    numbered = _NUMBERED.fullmatch(stem)
    series, number = (number_of((folder, numbered[1])), int(numbered[2])) if numbered else (-1, -1)
    export = _ROBOFLOW.fullmatch(stem)
    # Originals in two classes may well have had one name.
    return number_of(folder), series, number, number_of((export[1], label)) if export else -1


@cache
def _without_splits(folder: str) -> str:
    """So that train/fox and test/fox are one place."""
    return "/".join("" if split_named(part) else part for part in re.split(r"[/\\]", folder))


def find_subjects(split: Split, features: Tensor | None = None) -> np.ndarray:
    """Each image's subject, as numbers from 0. Subjects that the split states are joined by identical images alone.

    Args:
        features: A pretrained model's features [n, D], if they are at hand, of at most `MOST_FEATURES` numbers.
    """
    split = replace(split, scan=scan_of(split))
    if split.subjects is not None:
        return joined(_identical(scan_of(split).pixel_digests), split.subjects)
    return _estimated(Clues.of(split), split, features)[0]


def shared_subjects(trained: Clues, split: Split, classes: np.ndarray) -> np.ndarray:
    """Which of the split's m images of these classes seem to show the subject of a training image of their class.

    Returns two masks [2, m]: by all the evidence, and by the names alone.
    """
    split = split.select(np.isin(split.labels, classes))
    rows = np.isin(trained.labels, classes)
    held = Clues.of(split)
    numbered = [clues.names[clues.names[:, SERIES] >= 0][:, [SERIES, NUMBER]].tolist() for clues in (trained, held)]
    if set(map(tuple, numbered[0])) & set(map(tuple, numbered[1])):  # Each split numbers its own files.
        held.names[:, [FOLDER, SERIES]] *= 2
    both = Clues(*(torch.cat([getattr(trained, part.name)[rows], getattr(held, part.name)]) for part in fields(Clues)))
    in_class = _estimated(both, split) * (int(both.labels.max()) + 1) + both.labels.numpy()
    return np.stack([np.isin(subjects[-len(split) :], subjects[: -len(split)]) for subjects in in_class])


def _estimated(clues: Clues, split: Split, features: Tensor | None = None) -> np.ndarray:
    """The subjects [2, n] by all the evidence, and by the names alone. The `split` has the clues' last images."""
    labels = clues.labels
    hashes = clues.hashes.float()
    folders, series, numbers, originals = clues.names.numpy().T
    series = _apart_if_unnamed(series)
    codes = _codes([clues.colours, hashes if features is None else features], labels)
    believed = [names for names in (series, _apart_if_unnamed(folders)) if _is_believable(names, codes, labels)]
    named = joined(_apart_if_unnamed(originals), *believed[:1])
    recordings = _recordings(series, numbers, hashes)
    subjects = joined(_identical(clues.pixel_digests), named, recordings, _look_alikes(hashes, labels))

    codes = _means(codes, torch.from_numpy(subjects))
    subjects = _clusters(codes, ALIKE_BY_PIXELS if features is None else ALIKE_BY_FEATURES)[subjects]
    still = _still_classes(hashes, labels, torch.from_numpy(subjects))
    is_lone = np.isin(labels, [label for label in still if not _have_own_marks(split, label)])
    return np.stack([joined(subjects, np.where(is_lone, -1 - labels.numpy(), np.arange(len(labels)))), named])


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


def _identical(pixel_digests: Tensor) -> np.ndarray:
    return pixel_digests.contiguous().view(torch.int64)[:, 0].numpy()


def _apart_if_unnamed(names: np.ndarray) -> np.ndarray:
    return np.where(names >= 0, names, -1 - np.arange(len(names)))


def _look_alikes(hashes: Tensor, labels: Tensor) -> np.ndarray:
    """For each image, the first of its class that looks like it."""
    originals = torch.arange(len(labels))
    for members in map(torch.from_numpy, members_of(labels.numpy())):
        common = common_hash(hashes[members])
        for cell in cells_of(hashes, members):
            first = first_alike(hashes[cell], hashes[cell], common)
            originals[cell] = cell[first].where(first >= 0, cell)
    return joined(originals.numpy(), originals.minimum(originals[originals]).numpy())


def _recordings(series: np.ndarray, numbers: np.ndarray, hashes: Tensor) -> np.ndarray:
    """A series whose neighbours are far more alike than its other pairs was filmed. Each clip of it is one subject."""
    ordered = [rows[numbers[rows].argsort(kind="stable")] for rows in members_of(series) if len(rows) >= LEAST_FRAMES]
    nearer = [_share_nearer_than_neighbours(hashes[rows]) for rows in ordered]
    # By chance the share is a half. Shorter series stray further from that, and all series together less.
    is_filmed = [
        share < min(0.3, 0.5 - 1.3 / math.sqrt(len(rows))) for rows, share in zip(ordered, nearer, strict=True)
    ]
    if len(ordered) > 2 and np.median(nearer) < 0.3 and any(is_filmed):
        is_filmed = [share < 0.45 for share in nearer]

    clips = np.arange(len(series))
    for rows in compress(ordered, is_filmed):
        frames = hashes[rows]
        step = float(frames.diff(dim=0).norm(dim=1).median())
        far = NEARLY_STRANGERS * float(_distances(frames).median())
        gaps = np.diff(numbers[rows]).clip(min=1)
        for place, frames_apart in enumerate(gaps / np.median(gaps), start=1):
            # One odd frame is no cut, so a few on either side are compared. A missing frame explains a longer step.
            jump = torch.cdist(frames[max(0, place - 4) : place], frames[place : place + 4]).min()
            if jump < max(far, JUMP * step * (1.25 if frames_apart > 1 else 1)):
                clips[rows[place]] = clips[rows[place - 1]]
    return clips


def _share_nearer_than_neighbours(frames: Tensor) -> float:
    return float((_distances(frames)[:, None] <= frames.diff(dim=0).norm(dim=1)[:1000]).float().mean())


def _distances(frames: Tensor) -> Tensor:
    return torch.pdist(frames[:: math.ceil(len(frames) / 64)])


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


def _still_classes(hashes: Tensor, labels: Tensor, subjects: Tensor) -> list[int]:
    """Subjects are found by how images differ from their class, which cannot show that a class has only one.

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
    still = (class_spreads < allowed).nonzero()[:, 0].tolist()
    return [label for label in still if (pictures @ pictures[label] > 1 - 2 * allowed).sum() == 1]


def _have_own_marks(split: Split, label: int) -> bool:
    """Whether a class's images each have details that the next one lacks, as filled-in forms do. Hashes miss those."""
    rows = np.flatnonzero(split.labels == label)[:6].tolist()
    side = min(split.typical_side, 512)
    reader = Reader(side, scan_of(split).pixel_range)
    greys = [grey for _, grey in reader.read("", split, lambda image: image.convert("L").resize((side, side)), rows)]
    marked = []
    for one, other in pairwise(greys):
        levels = np.asarray(one) - np.asarray(one).mean() + np.asarray(other).mean()
        darkest, brightest = (
            np.asarray(other.filter(kind(5))) for kind in (ImageFilter.MinFilter, ImageFilter.MaxFilter)
        )
        marked.append(((levels + INK < darkest) | (levels - INK > brightest)).any())
    return 2 * sum(marked) > len(marked)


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
    count = len(codes)
    for _ in range(3 if len(codes) > CELL else 0):
        if clusters.max() + 1 > SETTLED * count:
            break
        count = clusters.max() + 1
        clusters = _clusters_in_cells(_means(codes, torch.from_numpy(clusters)), alike)[clusters]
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
