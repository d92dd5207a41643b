"""`sebow benchmark`: speed as ratios within one run, because absolute times say more about the machine."""

from collections.abc import Iterator
from typing import Any

from accelerate import Accelerator

from ..errors import InputError
from ..files import check_new, write_json
from ..progress import say
from ..training.runtime import describe_hardware, runtime
from .claims import claims_against_truth
from .deployed import deployed_against_mother
from .exported import onnxruntime_against_torch
from .exports import exports_on_data
from .fitting import tree_against_rivals
from .inference import single_path_against_chain
from .serving import serving_costs
from .settings import BenchmarkConfig
from .teaching import in1k_against_resnet, tree_against_teacher
from .timing import Ratio
from .tradeoff import measure_tradeoff
from .training import default_against_plain, loop_against_step, winograd_against_torch

_PARTS = {
    "training": default_against_plain,
    "winograd": winograd_against_torch,
    "loop": loop_against_step,
    "inference": single_path_against_chain,
    "onnx": onnxruntime_against_torch,
    "deployed": deployed_against_mother,
}
# These read more of the settings.
_WITH_CONFIG = {
    "serving": serving_costs,
    "fit": tree_against_rivals,
    "claims": claims_against_truth,
    "export": exports_on_data,
    "teacher": tree_against_teacher,
    "in1k": in1k_against_resnet,
}
FORMAT_VERSION = 2


def run_benchmark(config: BenchmarkConfig) -> dict[str, Any]:
    check_new(config.output)
    with runtime(config) as accelerator:
        if accelerator.num_processes > 1:
            raise InputError("The benchmark runs in one process.")
        hardware = describe_hardware(accelerator)
        say(f"{hardware['name']}, {hardware['threads']} thread(s), {hardware['precision']}.")
        say(f"Each ratio is the median of {config.rounds} rounds, with their range.")
        results: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "hardware": hardware,
            "width": config.width,
            "ratios": [],
        }
        for part in config.only:
            if part == "tradeoff":
                results["tradeoff"] = measure_tradeoff(config, accelerator)
                continue
            for ratio in _ratios(part, config, accelerator):
                say(str(ratio))
                results["ratios"].append(ratio.to_json())
    if config.output:
        write_json(config.output, results, new=True)
    return results


def _ratios(part: str, config: BenchmarkConfig, accelerator: Accelerator) -> Iterator[Ratio]:
    if part in _WITH_CONFIG:
        return _WITH_CONFIG[part](config, accelerator)
    return _PARTS[part](accelerator, config.width, config.rounds)
