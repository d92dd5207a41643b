"""Parameters and multiply-accumulates, for a whole model and along each path of a tree."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count


class Cost(NamedTuple):
    params: int
    macs: int


def count_params(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def flop_counter() -> FlopCounterMode:
    """torch's own counts attention on a GPU and on the meta device, and misses the CPU's kernel."""

    def attention(query: Sequence[int], key: Sequence[int], value: Sequence[int], *_: object, **__: object) -> int:
        return sdpa_flop_count(query, key, value)

    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return FlopCounterMode(display=False, custom_mapping={kernel: attention})


def run_counted(module: nn.Module, x: Tensor, call: Callable[[Tensor], Any] | None = None) -> tuple[Any, Cost]:
    """The output of `module`, or of `call`, which uses it, and what that cost."""
    with torch.no_grad(), flop_counter() as counter:
        output = (call or module)(x)
    return output, Cost(count_params(module), counter.get_total_flops() // 2)


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def measure(model: Any, input_size: Sequence[int]) -> tuple[Cost, list[Cost]]:
    """The cost of one image through the whole model, and along the path to each solver. Leaves it in eval mode."""
    image = next(model.eval().parameters()).new_zeros(1, *input_size)
    if hasattr(model, "path_costs"):
        return model.path_costs(image)
    _, whole = run_counted(model, image)
    return whole, [whole]


def cost_figures(model: nn.Module, input_size: Sequence[int], leaf_traffic: Sequence[float]) -> dict[str, int]:
    """Single-path figures are means per image. For a model that cannot skip work, they equal the whole."""
    whole, paths = measure(model, input_size)
    shares = leaf_traffic if len(paths) > 1 else [1.0]
    return {
        "params": whole.params,
        "params_single_path": round(sum(share * path.params for share, path in zip(shares, paths, strict=True))),
        "macs_multi_path": whole.macs,
        "macs_single_path": round(sum(share * path.macs for share, path in zip(shares, paths, strict=True))),
    }
