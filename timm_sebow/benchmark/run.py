"""Running the parts that are asked for."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ..data.sources import load_data
from ..errors import InputError
from ..files import check_new, write_json
from ..progress import say
from ..training.runtime import describe_hardware, runtime
from .claims import claims_against_truth
from .fitting import tree_against_rivals
from .serving import export_costs, serving_costs
from .settings import BenchmarkConfig
from .teaching import tree_against_teacher
from .tradeoff import trees_against_chains

# Each part takes the settings, the data and a temporary folder, and yields ratios.
_PARTS = {
    "serving": serving_costs,
    "export": export_costs,
    "fit": tree_against_rivals,
    "claims": claims_against_truth,
    "teacher": tree_against_teacher,
    "tradeoff": trees_against_chains,
}
FORMAT_VERSION = 3


def run_benchmark(config: BenchmarkConfig) -> None:
    check_new(config.output)
    ratios = []
    with runtime(config) as accelerator:
        if accelerator.num_processes > 1:
            raise InputError("The benchmark runs in one process.")
        hardware = describe_hardware(accelerator)
        say(f"{hardware['name']}, {hardware['threads']} thread(s), {hardware['precision']}.")
        say(f"Each ratio of times is the median of {config.rounds} rounds, with their range.")
        data = load_data(config.data)
        for part in config.only:
            with TemporaryDirectory() as scratch:
                for ratio in _PARTS[part](config, data, Path(scratch)):
                    say(str(ratio))
                    ratios.append(ratio.to_json())
    if config.output:
        write_json(config.output, {"format_version": FORMAT_VERSION, "hardware": hardware, "ratios": ratios}, new=True)
