import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from timm_sebow.sebow.network import node_key
from timm_sebow.sebow.receivers import RECEIVERS, Receivers


def plain_forward(supernet, images):
    """Eq. 3 and 4 in Python loops over the learners: images [B, C, H, W] -> probabilities [B, K]."""
    maps = [supernet.learners[0][0](images)]
    reach = [images.new_ones(len(images))]
    for section in range(1, len(supernet.counts)):
        receivers = supernet.receivers[section]
        learners = supernet.learners[section]
        sent = [supernet.senders[node_key((section - 1, k))](source).softmax(1) for k, source in enumerate(maps)]
        reach = [sum(above * sent[k][:, j] for k, above in enumerate(reach)) for j in range(len(learners))]
        if receivers.logits is None:
            inputs = maps * len(learners)
        else:
            inputs = [
                sum(h * source for h, source in zip(row, maps, strict=True))
                for row in receivers.sample(receivers.logits)
            ]
        maps = [learner(x) for learner, x in zip(learners, inputs, strict=True)]
    solved = [solver(x.mean((2, 3))).softmax(1) for solver, x in zip(supernet.solvers.values(), maps, strict=True)]
    return torch.stack([leaf[:, None] * output for leaf, output in zip(reach, solved, strict=True)]).sum(0)


def make(**kwargs):
    supernet = timm.create_model("sebow_supernet", **{"width": 8, "num_classes": 5, "img_size": 16} | kwargs)
    with torch.no_grad():
        for weight in [*supernet.receivers.parameters(), *supernet.senders.parameters()]:
            weight.normal_(std=0.5)
    return supernet


@pytest.mark.parametrize("receiver", RECEIVERS)
def test_outputs_and_gradients_match_the_formulas_written_plainly(receiver):
    supernet = make(receiver=receiver)
    images = torch.randn(6, 3, 16, 16)
    results = []
    for forward in (lambda: supernet(images).exp(), lambda: plain_forward(supernet, images)):
        torch.manual_seed(1)
        output = forward()
        results.append((output, torch.autograd.grad(output[:, 0].sum(), list(supernet.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), max_size=3), st.sampled_from(RECEIVERS), st.booleans(), st.integers(0, 1000))
@torch.no_grad()
def test_each_section_and_the_output_sum_to_one(counts, receiver, training, seed):
    torch.manual_seed(seed)
    supernet = make(learners=[1, *counts], receiver=receiver).train(training)
    images = 10 * torch.randn(4, 3, 16, 16)
    for section in supernet.trace(images).node_reach.split([1, *counts], 1):
        torch.testing.assert_close(section.exp().sum(1), torch.ones(4))
    torch.testing.assert_close(supernet(images).exp().sum(1), torch.ones(4))


def test_hard_receivers_sample_one_source_in_proportion_to_its_weight():
    receivers = Receivers(sources=2, learners=4000, kind="gumbel_hard")
    receivers.logits.data[:] = torch.tensor([0.8, 0.2]).log()
    sample = receivers.sample(receivers.logits)
    assert set(sample.unique().tolist()) == {0.0, 1.0}
    assert sample[:, 0].mean().item() == pytest.approx(0.8, abs=0.03)
    sample[:, 0].sum().backward()
    assert receivers.logits.grad.abs().sum() > 0


@pytest.mark.parametrize("kind", ["softmax", "gumbel_soft"])
def test_temperature_sharpens_and_evaluation_adds_no_noise(kind):
    receivers = Receivers(sources=2, learners=1, kind=kind).eval()
    receivers.temperature.fill_(0.5)
    weights = receivers.sample(torch.tensor([[0.75, 0.25]]).log())
    assert weights[0].tolist() == pytest.approx([0.9, 0.1])


def test_receivers_keep_channels_last():
    maps = [torch.randn(2, 8, 4, 4).contiguous(memory_format=torch.channels_last) for _ in range(2)]
    assert all(x.is_contiguous(memory_format=torch.channels_last) for x in Receivers(2, 3, "softmax")(maps))
