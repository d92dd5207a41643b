"""Each kind of routed model tells of an image in its own words."""

from collections.abc import Sequence
from functools import singledispatch

from torch import Tensor

from ..forest import DeepForest
from ..models import LookTree, RoutedModel, Tree
from ..models.routed import name_routes
from .looks import look_account
from .steps import Account
from .trees import forest_account, tree_account


@singledispatch
def account_of(model: RoutedModel, x: Tensor, names: Sequence[str], output: Tensor, taken: Tensor) -> Account:
    """How a model came to its answer for one image. A kind that registers nothing here only names its route.

    Args:
        x: The image, as the model's input [1, C, H, W].
        names: Those of the classes.
        output, taken: The image's row of the model's `answer`.
    """
    (route,) = name_routes(taken[None], model.route_names())
    return Account(f"By way of {route}, the answer was {names[int(output.argmax())]} ({output.max().exp():.0%}).", [])


account_of.register(Tree, tree_account)
account_of.register(LookTree, look_account)
account_of.register(DeepForest, forest_account)
