import pytest
import timm
import torch

import timm_sebow
from timm_sebow.looks import fit
from timm_sebow.looks.extraction import Extractor
from timm_sebow.looks.model import LookTree

CUDA = pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA")])


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_a_taught_tree_is_whole_on_the_cpu_after_its_looks_have_looked(mothers, colours, tmp_path, monkeypatch, device):
    """Looking moves a backbone to the device. Without a GPU, a set of the moved backbones stands in for one."""
    moved, stranded = set(), []
    look, build = Extractor.look, fit.build_tree

    def moving_look(self, candidates, rows):
        moved.update(candidate.backbone for candidate in candidates)
        look(self, candidates, rows)

    def cpu(tree):
        moved.difference_update(tree.viewers)
        return tree.to("cpu")

    def checked_build(*arguments):
        tree = build(*arguments)
        stranded.append([backbone for backbone in tree.viewers if backbone in moved])
        assert all(weight.is_cpu for weight in tree.parameters())
        return tree

    monkeypatch.setattr(Extractor, "look", moving_look)
    monkeypatch.setattr(LookTree, "cpu", cpu)
    monkeypatch.setattr(fit, "build_tree", checked_build)
    teacher = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay={"input_size": (3, 64, 64)})
    settings = {"looks": "test_resnet.r160_in1k@32", "agreement": 0.1, "tune": device == "cuda", "device": device}
    timm_sebow.fit(colours, teacher=teacher, output=tmp_path / "run", **settings)
    assert stranded == [[]]
