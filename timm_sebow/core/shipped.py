"""Where the package keeps its pretrained models: their configs and weights, and their cards."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
WEIGHTS = _PACKAGE / "weights"
# A wheel holds the repository's `hub_cards/` inside the package.
CARDS = _PACKAGE / "hub_cards" if (_PACKAGE / "hub_cards").is_dir() else _PACKAGE.parent / "hub_cards"


def card_path(folder: Path) -> Path:
    """Where the card is, of the saved model in this folder."""
    shipped = folder.resolve().parent == WEIGHTS.resolve()
    return (CARDS / folder.resolve().name if shipped else folder) / "README.md"
