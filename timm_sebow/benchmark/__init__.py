"""`sebow benchmark`: speed as ratios within one run, because absolute times say more about the machine."""

from typing import Any

from ..errors import InputError
from ..files import check_new, write_json
from ..jobs.benchmark_settings import BenchmarkSettings
from ..training.runtime import create_accelerator, describe_hardware
from .deployed import deployed_against_mother
from .exported import onnxruntime_against_torch
from .inference import single_path_against_chain
from .tradeoff import measure_tradeoff
from .training import default_against_plain, loop_against_step

_PARTS = {
    "training": default_against_plain,
    "loop": loop_against_step,
    "inference": single_path_against_chain,
    "onnx": onnxruntime_against_torch,
    "deployed": deployed_against_mother,
}


def run_benchmark(settings: BenchmarkSettings) -> dict[str, Any]:
    check_new(settings.output)
    accelerator = create_accelerator(settings.precision, settings.threads)
    if accelerator.num_processes > 1:
        raise InputError("The benchmark runs in one process.")
    hardware = describe_hardware(accelerator)
    print(f"{hardware['name']}, {hardware['threads']} thread(s), {hardware['precision']}.")
    ratios = []
    if parts := [part for part in settings.only if part in _PARTS]:
        print(f"Width {settings.width}. Each ratio is the median of {settings.rounds} rounds, with their range.")
    for part in parts:
        for ratio in _PARTS[part](accelerator, settings.width, settings.rounds):
            print(ratio, flush=True)
            ratios.append(ratio.to_json())
    results = {"format_version": 1, "hardware": hardware, "width": settings.width, "ratios": ratios}
    if "tradeoff" in settings.only:
        results["tradeoff"] = measure_tradeoff(settings, accelerator)
    if settings.output:
        write_json(settings.output, results)
    return results
