"""SeBoW in a loop of your own: `accelerate launch recipes/own_loop.py [user/digits-tree]`. A name publishes it."""

import sys
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import timm_sebow


class Traced(nn.Module):
    """Accelerate's precision and DDP wrap `forward` alone, so `trace` is called from there."""

    def __init__(self, network: timm_sebow.Supernet | timm_sebow.Tree) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> timm_sebow.Trace:
        return self.network.trace(images)


def train(network: timm_sebow.Supernet | timm_sebow.Tree, loader: DataLoader, epochs: int) -> None:
    accelerator = Accelerator()
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * len(loader) + 1)
    model, optimizer, loader, schedule = accelerator.prepare(Traced(network).train(), optimizer, loader, schedule)
    for epoch in range(epochs):
        if isinstance(network, timm_sebow.Supernet):
            network.set_temperature(10 / (100 * epoch / epochs + 1))
        for images, labels in loader:
            accelerator.backward(timm_sebow.mixture_loss(model(images), labels))
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()


def main(repo_id: str | None = None) -> float:
    torch.manual_seed(0)
    digits = load_digits()
    images = F.interpolate(torch.tensor(digits.images[:, None] / 16).float(), 16, mode="bilinear")
    training, validation, test = random_split(TensorDataset(images, torch.tensor(digits.target)), [1152, 285, 360])
    loader = DataLoader(training, batch_size=64, shuffle=True)

    # This is saved with the tree, so that whoever loads it prepares images in the same way.
    inputs = {"input_size": (1, 16, 16), "mean": (0.0,), "std": (1.0,), "crop_pct": 1.0, "interpolation": "bilinear"}
    supernet = timm.create_model("sebow_supernet", width=16, in_chans=1, num_classes=10, pretrained_cfg_overlay=inputs)
    train(supernet, loader, epochs=4)

    tree = timm_sebow.select_tree(supernet, DataLoader(validation, batch_size=256))
    train(tree, loader, epochs=12)

    tree.cpu().eval().set_inference("single_path")
    test_images, test_labels = test[:]
    accuracy = (tree(test_images).argmax(1) == test_labels).float().mean().item()
    if Accelerator().is_main_process:
        print(f"{tree.topology} is right for {accuracy:.1%} of the test images.")
        Path("tree.svg").write_text(timm_sebow.draw(tree), encoding="utf-8")
        if repo_id:
            print(timm_sebow.publish(tree, repo_id))
    return accuracy


if __name__ == "__main__":
    main(*sys.argv[1:])
