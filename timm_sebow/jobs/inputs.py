"""The data that a command's flags name."""

from accelerate import Accelerator

from ..data.sources import load_data
from ..data.splits import Data
from ..training.runtime import say
from .settings import DataSettings


def read_data(settings: DataSettings, accelerator: Accelerator) -> Data:
    with accelerator.local_main_process_first():  # One process downloads, and the others find it cached.
        data = load_data(settings.data, settings.image_column, settings.label_column)
    for note in data.notes:
        say(note)
    return data
