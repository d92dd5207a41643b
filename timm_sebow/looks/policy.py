"""Every number by which `fit` decides what to try and what to keep. A run records them as `policy`.

Gains and losses are in the Brier score, which is less noisy than accuracy: 0.02 of it is about a point of accuracy.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Policy:
    looks: tuple[str, ...] = (
        "mobilenetv3_large_100.ra_in1k@128",
        "mobilenetv3_large_100.ra_in1k@224",
        "vit_small_patch14_dinov2.lvd142m@112",
        "vit_small_patch14_dinov2.lvd142m@168",
        "vit_small_patch14_dinov2.lvd142m@224",
    )
    """A cheap network that tunes well and a strong one that needs no tuning. Unlike models make the best cascades."""
    mixes: tuple[tuple[int, int, int], ...] = ((1, 0, 0), (2, 1, 0), (1, 3, 0), (1, 0, 1), (1, 1, 2))
    """The weights that a probe may give to a look's last features, its texture and its layout. Objects show in the
    first, surfaces in the second, and signs in the third."""
    gain_for_larger_size: float = 0.03
    """The costliest model starts at its smallest size. The next costs twice as much and as a rule gains half as much,
    so it is tried only if the step before gained this."""

    # Tuning
    fewest_to_tune: int = 100
    """With fewer images, cross-validation could not show that tuning helped."""
    negligible_error: float = 0.01
    """A cheap look that errs less often than this has nothing to learn."""
    far_behind: float = 2.0
    """If it errs this many times as often as the best frozen tree, it lacks what these few images cannot teach."""
    symmetry_images: tuple[int, int] = (400, 2000)
    symmetry_per_class: int = 15
    """The least and the most images that show whether mirrors and turns keep a class, and how many a class wants."""
    epochs: tuple[int, int, int] = (2, 10, 30)
    images_shown: tuple[int, int] = (4000, 50_000)
    """The least, usual and most epochs. Few images get more epochs so that there are enough steps, and many get fewer
    so that it takes minutes: together, the epochs show between so many images."""
    fold_epochs: float = 0.6
    """The share of those epochs that a fold is tuned for. Three folds then take about as long as the final tuning."""
    batch_size: int = 16
    """Small batches give few images many steps."""
    rate_scale: float = 2.0
    """Over the usual rate of a fine-tune, since the frozen stem cannot be harmed, and there are few steps."""
    weight_decay: float = 0.05
    label_smoothing: float = 0.05
    min_crop: float = 0.6
    """Regularisation is mild, and crops are large, as a small crop may cut off the defect that makes the class."""
    stem_reduction: int = 8
    """Layers stay frozen until the maps are this many times smaller than the image. They are the slowest to train."""
    most_views: int = 8
    most_map_bytes: int = 4_000_000_000
    """The stem's maps of so many augmented views of each image are kept on disk, as far as so many bytes allow."""

    # The choice of a tree
    thresholds: tuple[float, ...] = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.98, 0.99, 0.995)
    """They are closer together near 1, where the cost changes fastest."""
    blends: tuple[tuple[float, float], ...] = tuple(
        (share * total, (1 - share) * total) for total in (1, 1.15, 1.35) for share in (0, 0.15, 0.3, 0.5, 0.7, 0.85)
    )
    """A later look's logits are added to the earlier ones with one of these pairs of weights. They may sum to more than
    1, since two models that agree are right more often than either."""
    step_up: float = 2.0
    """Each look of a tree costs this many times the one before. The more trees are compared, the luckier the winner."""
    close_accuracy: float = 0.005
    close_loss: float = 0.01
    """A tree is as good as the best if it is within both. Accuracy alone would pass a cheap tree that was lucky."""
    loss_per_doubling: float = 0.0125
    """Twice the cost must gain this much, so that the last half point does not make the tree ten times as costly."""
    budget_margin: float = 2.0
    """The mean cost stays so many standard errors under `--max-macs`, so that new images keep the budget too."""
    range_errors: float = 2.0
    """The estimate's range reaches so many standard errors to each side, which covers 95% of chance."""

    # With a teacher
    agreement: float = 0.98
    """The default promise. A few hundred images can show it."""
    teacher_thresholds: tuple[float, ...] = (*(round(1 - float(f"{x:.2g}"), 6) for x in np.logspace(-0.1, -4, 64)), 1.0)
    """The promise is tested at each, and they are many, as every step that passes is a saving."""
    costliest_student: float = 0.5
    """A default look that costs more than this share of the teacher could save little, and is not even downloaded."""
    costliest_tree: float = 0.9
    """A tree that costs more than this share of its teacher would be no faster, so the teacher then stays alone."""
    room_to_tune: float = 2.0
    """Tuning can save much only if the tree costs more than this many times its cheapest look."""
    fewest_of_a_class: int = 5
    """A class that the teacher gives to fewer images cannot be learned from them, and is left to the teacher."""
    least_learnable: float = 0.5
    """Unless this share of the images is of learnable classes, a probe cannot beat a look's own pretrained head."""
    images_per_prototype: int = 8
    usual_prototypes: int = 256
    """A student knows its training images by cluster centres. Each stands for several images, so none gives one away,
    and they are few enough to cost next to nothing."""
    most_clustered: int = 2048
    """Clustering takes time and memory by the square of the images."""


POLICY = Policy()
