"""What editors and type checkers see of the public functions is what their commands take."""

import inspect
from dataclasses import fields
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import timm_sebow
from timm_sebow.config.fit import FitConfig
from timm_sebow.config.models import EvaluateConfig, ExportConfig, PredictConfig
from timm_sebow.config.training import SearchConfig, TrainConfig

# Each function's config, its arguments that are no flags, and the flags that it names otherwise or has no use for.
FUNCTIONS = {
    "fit": (FitConfig, {"accelerator"}, set()),
    "search": (SearchConfig, {"accelerator"}, set()),
    "train": (TrainConfig, {"accelerator"}, set()),
    "evaluate": (EvaluateConfig, {"accelerator"}, set()),
    "export": (ExportConfig, {"path"}, {"output"}),
    "predict": (PredictConfig, {"accelerator", "images"}, {"files", "separator", "decimal", "encoding"}),
}


def keywords(function):
    """The type of each argument, with those of `**settings: Unpack[...]` in its place."""
    types = {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind == parameter.VAR_KEYWORD:
            types |= get_type_hints(get_args(parameter.annotation)[0])
        else:
            types[parameter.name] = parameter.annotation
    return types


def choices(hint):
    if get_origin(hint) is Literal:
        return set(get_args(hint))
    return {choice for part in get_args(hint) for choice in choices(part)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_keywords_are_its_commands_flags(name):
    function = getattr(timm_sebow, name)
    config, own, renamed = FUNCTIONS[name]
    flags = {flag: hint for flag, hint in get_type_hints(config).items() if flag not in renamed}
    offered = keywords(function)
    assert set(offered) - own == set(flags), "Keep config/keywords.py and api.py in step with the configs."
    for flag, hint in flags.items():
        assert choices(offered[flag]) == choices(hint), flag

    parameters = inspect.signature(function).parameters
    for field in fields(config):
        if field.name in parameters and parameters[field.name].default is not inspect.Parameter.empty:
            assert parameters[field.name].default == field.default
