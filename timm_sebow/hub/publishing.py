"""Put a model on the Hugging Face Hub, in one commit."""

from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, ModelCard, get_token, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from timm.data import resolve_input_data_config
from torch import nn

from ..errors import InputError, summary
from ..models.labels import stated_names
from .card import PICTURE, add_results, for_repository, write_card
from .loading import as_model, folder_of, run_metrics
from .saving import save_model


def publish(
    model: str | PathLike[str] | nn.Module,
    repo_id: str,
    *,
    public: bool = False,
    license: str | None = None,
    data_credit: str | None = None,
) -> str:
    """Upload a model's config, weights, card and picture, and return the repository's URL.

    Args:
        model: A run's folder, a saved model's, a name or a Hub id, whose card is kept. A module gets a new card with
            no results, since its weights may have changed.
        public: Otherwise the repository is private, and one that is public already is refused.
        license: The Hub's id of the weights' licence, such as `"mit"`. Otherwise none is stated.
        data_credit: Who made the data, for the card.
    """
    check_destination(repo_id)
    loaded: Any = as_model(model, copy=True)
    if not hasattr(loaded, "pretrained_cfg"):
        raise InputError("Only a model that timm.create_model made can be published.")
    names = stated_names(loaded)
    card = (None if isinstance(model, nn.Module) else _own_card(loaded)) or ModelCard(write_card(loaded, names))

    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        save_model(loaded, folder, names, resolve_input_data_config(loaded), "")
        if (folder / PICTURE).exists() and PICTURE not in card.text:
            card.text += f"\n![The model]({PICTURE})\n"
        api = HfApi()
        try:
            card = for_repository(card, repo_id, license, data_credit)
            url = api.create_repo(repo_id, private=not public, exist_ok=True)
            if not public:
                _check_private(api, url.repo_id)
            for_repository(card, url.repo_id, None, None).save(folder / "README.md")
            files = [CommitOperationAdd(file.name, file) for file in sorted(folder.iterdir())]
            api.create_commit(url.repo_id, files, commit_message="Publish with timm-sebow")
        except Exception as error:  # The client and the HTTP library under it each raise their own.
            raise InputError(f"Cannot publish to {repo_id}: {_reason(error)}. The local model is unchanged.") from error
    return str(url)


def check_destination(repo_id: str) -> None:
    """What can be known without the network, so that a run finds out before it trains."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise InputError(f"{repo_id!r} is not a Hub id such as user/pets-tree: {summary(error)}.") from error
    if get_token() is None:
        raise InputError("Publishing needs a Hugging Face token that may write: run `hf auth login`, or set HF_TOKEN.")


def _own_card(model: Any) -> ModelCard | None:
    if folder := folder_of(model):
        path = folder / "README.md"
    else:
        try:
            path = Path(hf_hub_download(model.pretrained_cfg["hf_hub_id"].split("@")[0], "README.md"))
        except (KeyError, EntryNotFoundError):
            return None
    if not path.is_file():
        return None
    try:
        card: Any = ModelCard(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # Decoding, YAML and the Hub's own checks.
        raise InputError(f"Cannot read the card {path}: {summary(error)}.") from error
    if not card.data.eval_results and (metrics := run_metrics(model)):
        add_results(card.data, "model", metrics)
    return card


def _check_private(api: HfApi, repo_id: str) -> None:
    private = api.repo_info(repo_id).private  # If the Hub will not say, that refuses the commit too.
    if private is not True:
        problem = "it is a public repository" if private is False else "the Hub does not say whether it is private"
        raise InputError(f"{problem}: give --public to allow that, or choose another name")


def _reason(error: Exception) -> str:
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        advice = "; check that your token may write there" if status in (401, 403) else ""
        return f"the Hub refused with status {status} ({error.server_message or 'no reason given'}){advice}"
    if isinstance(error, ValueError):
        return " ".join(str(error).split()).rstrip(".")
    return f"the connection failed ({summary(error)}), so try again"
