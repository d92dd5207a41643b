"""What a run records of each epoch."""

from typing import NotRequired, TypedDict


class Epoch(TypedDict):
    """The accuracies and the traffic are on the validation split."""

    phase: str
    epoch: int  # From 1
    img_size: int
    seconds: float
    images_per_second: float
    train_loss: float
    validation_images: int
    validation_loss: float
    accuracy_multi_path: float
    accuracy_single_path: float
    leaf_traffic: list[float]
    best_epoch: NotRequired[int]  # So far, if the best weights are kept. 0 stands for the first ones.
    node_reach: NotRequired[list[float]]  # A supernet's
    wiring: NotRequired[list[list[list[float]]]]  # A supernet's


Curve = list[Epoch]
