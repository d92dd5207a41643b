"""Two gloo processes. This file is also the script that forks them, which spares each its own imports."""

import os
import socket
import subprocess
import sys
from datetime import timedelta

import pytest
import timm
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

import timm_sebow
from timm_sebow.cli import commands, main
from timm_sebow.config.shared import MachineConfig
from timm_sebow.errors import InputError
from timm_sebow.looks.extraction import Extractor
from timm_sebow.training import runtime
from timm_sebow.training.recipe import Recipe
from timm_sebow.training.step import Stepper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It forks, and names Linux's loopback interface.")


def step_taken(accelerator):
    """BatchNorm is frozen, as on a CPU each process has its own."""
    torch.manual_seed(0)
    model = timm.create_model("sebow_a_vgg13", width=4, num_classes=16).eval()
    stepper = Stepper(model, Recipe("sgd", 1, 32, 1.0, mixture=0.1, information=5.0), 10, accelerator)
    rows = slice(accelerator.process_index, None, accelerator.num_processes)
    stepper(0, 20 * torch.randn(32, 3, 1, 1).expand(-1, -1, 16, 16)[rows], (torch.arange(32) % 16)[rows])
    return model.state_dict()


def work_together(colours):
    joining = InitProcessGroupKwargs("gloo", timeout=timedelta(minutes=1))
    accelerator = Accelerator(cpu=True, kwargs_handlers=[joining, DistributedDataParallelKwargs(bucket_cap_mb=7)])
    options = torch.distributed.group.WORLD._get_backend(accelerator.device).options
    runtime.cores = lambda: 6
    with runtime.runtime(MachineConfig(accelerator=accelerator)):
        found = {"threads": torch.get_num_threads(), "timeouts": [options._timeout.total_seconds()]}
    found["timeouts"].append(options._timeout.total_seconds())
    found["steps"] = [step_taken(accelerator)]
    accelerator.gradient_accumulation_steps = 2
    found["steps"].append(step_taken(accelerator))

    names = {"label_names": ["blue", "green", "red"]}
    model = timm.create_model("sebow_a_vgg13", width=4, num_classes=3, pretrained_cfg_overlay=names)
    found["bucket"] = Stepper(model, Recipe("sgd", 1, 32, 1.0), 10, accelerator).prepared.bucket_bytes_cap
    seen = []
    model.learners[0][0].register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    found["shared"] = timm_sebow.evaluate(model, colours, skip_unreadable=True, accelerator=accelerator)["images"]
    found["own share"] = max(seen)
    if accelerator.is_main_process:
        timm_sebow.calibrate(model, colours)
        found["measured"] = timm_sebow.evaluate(model, colours, skip_unreadable=True, threads=1)["images"]
        torch.save(found, "found.pt")
    accelerator.wait_for_everyone()


def fail_in_the_second(_):
    def run(*_):
        accelerator = Accelerator(cpu=True)
        if not accelerator.is_main_process:
            raise InputError("Only the second met this.")
        accelerator.wait_for_everyone()

    commands.run = run
    main(["train"])


def fail_while_the_second_gathers(_):
    def run(*_):
        accelerator = Accelerator(cpu=True)
        if not accelerator.is_main_process:
            accelerator.gather(torch.zeros(1))
        with Extractor(None, None, None, accelerator, 1, []).leading():
            raise InputError("Only the first met this.")

    commands.run = run
    main(["fit"])


def as_rank(rank, job, port, colours):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_PORT=str(port))
    job(colours)


@pytest.fixture(scope="module")
def launched(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | group | {"OMP_NUM_THREADS": "1", "TORCHELASTIC_RUN_ID": "test"}
    environment["HF_DATASETS_CACHE"] = str(folder / "cache")
    command = [sys.executable, __file__, colours]
    done = subprocess.run(command, cwd=folder, env=environment, timeout=300, capture_output=True, text=True)
    assert done.returncode == 0 and "work_together failed" not in done.stdout, done.stderr
    return torch.load(folder / "found.pt"), done


def test_two_processes_take_the_step_of_one_with_and_without_accumulation(launched):
    alone = step_taken(Accelerator(cpu=True))
    torch.testing.assert_close(launched[0]["steps"], [alone, alone])


def test_each_gets_its_share_of_the_cores_and_a_long_timeout_for_the_job(launched):
    assert launched[0]["threads"] == 3
    assert launched[0]["timeouts"] == [runtime.PATIENCE.total_seconds(), 60]


def test_the_main_process_can_use_a_model_alone(launched):
    assert launched[0]["measured"] == 110


def test_processes_share_the_images_if_evaluate_gets_the_accelerator(launched):
    assert (launched[0]["shared"], launched[0]["own share"]) == (110, 55)


def test_the_callers_options_reach_ddp(launched):
    assert launched[0]["bucket"] == 7 * 2**20


def test_an_error_in_either_is_printed_and_ends_both(launched):
    _, done = launched
    assert done.stdout.count(" failed") == 2
    assert "error: Only the second met this. (process 1)" in done.stderr
    assert "error: Only the first met this." in done.stderr


if __name__ == "__main__":
    for job in (work_together, fail_in_the_second, fail_while_the_second_gathers):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        try:  # As a launcher does, this ends both processes when one has failed.
            torch.multiprocessing.start_processes(as_rank, (job, port, sys.argv[1]), nprocs=2, start_method="fork")
        except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException) as error:
            print(f"{job.__name__} failed", flush=True)
            print(error, file=sys.stderr)
