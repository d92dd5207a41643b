"""Put a model on the Hugging Face Hub, in one commit."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, ModelCard, ModelCardData, get_token
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from timm.data import resolve_input_data_config
from torch import nn

from ..core.labels import stated_names
from ..core.shipped import card_path
from ..errors import InputError, as_input_error, summary
from ..progress import say, warn
from ..runs.saved.card import PICTURE, add_results, for_repository, write_card
from ..runs.saved.loading import as_model, folder_of, hub_file, run_metrics
from ..runs.saved.saving import save_model
from .settings import PublishConfig

# Seconds to wait after each status 429. Together they outlast the five minutes over which the Hub counts requests.
_WAITS = (10, 60, 240)


def publish_model(config: PublishConfig) -> str:
    """Upload the model, and return the repository's URL."""
    model = config.model
    repo_id = config.repo_id
    check_destination(repo_id)
    loaded = as_model(model, copy=True)
    if not hasattr(loaded, "pretrained_cfg"):
        raise InputError("Only a model that timm.create_model made can be published.")
    names = stated_names(loaded)
    card = None if isinstance(model, nn.Module) else _saved_card(loaded)
    card = card or ModelCard(write_card(loaded, names))

    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        save_model(loaded, folder, names, resolve_input_data_config(loaded), "")
        if (folder / PICTURE).exists() and PICTURE not in card.text:
            card.text += f"\n![The model]({PICTURE})\n"
        try:
            card = for_repository(card, repo_id, config.license, config.data_credit)
            return _upload_patiently(folder, card, repo_id, config.public)
        except Exception as error:  # The client and the HTTP library under it each raise their own.
            raise InputError(f"Cannot publish to {repo_id}: {_reason(error)}. The local model is unchanged.") from error


def check_destination(repo_id: str, license: str | None = None) -> None:
    """Refuse what would fail at the end of a run, before it trains. The Hub is asked whether it knows the licence."""
    with as_input_error(f"{repo_id!r} is not a Hub id such as user/pets-tree", HFValidationError):
        validate_repo_id(repo_id)
    if get_token() is None:
        raise InputError("Publishing needs a Hugging Face token that may write: run `hf auth login`, or set HF_TOKEN.")
    if not license:
        return
    try:
        ModelCard(f"---\n{ModelCardData(license=license).to_yaml()}\n---\n").validate()
    except ValueError as error:
        raise InputError(
            f"The Hub does not know --license {license!r}: give an id such as mit, apache-2.0 or cc-by-4.0, from "
            "https://huggingface.co/docs/hub/repositories-licenses."
        ) from error
    except Exception as error:  # The Hub may well be back when the run ends.
        warn(f"The Hub could not check --license now ({summary(error)}), so it will when the model is published.")


def _upload_patiently(folder: Path, card: ModelCard, repo_id: str, public: bool) -> str:
    """The client waits out a rate limit only while it sends files. Every step of an upload is safe to repeat."""
    for seconds in _WAITS:
        try:
            return _upload(folder, card, repo_id, public)
        except HfHubHTTPError as error:
            if error.response.status_code != 429:
                raise
        say(f"The Hub has had too many requests, so the next try is in {seconds} seconds.")
        sleep(seconds)
    return _upload(folder, card, repo_id, public)


def _upload(folder: Path, card: ModelCard, repo_id: str, public: bool) -> str:
    card.validate()  # A commit would too, but only once the repository exists.
    api = HfApi()
    url = api.create_repo(repo_id, private=not public, exist_ok=True)
    # A repository that existed keeps its visibility. If the Hub will not say which, that refuses the commit too.
    private = api.repo_info(url.repo_id).private
    if not public and private is not True:
        problem = "it is a public repository" if private is False else "the Hub does not say whether it is private"
        raise InputError(f"{problem}: give --public to allow that, or choose another name")
    for_repository(card, url.repo_id, None, None).save(folder / "README.md")
    files = [CommitOperationAdd(file.name, file) for file in sorted(folder.iterdir())]
    api.create_commit(url.repo_id, files, commit_message="Publish with timm-sebow")
    if public and private is not False:
        api.update_repo_settings(url.repo_id, private=False)
        warn(f"{url.repo_id} was private. It is public now, with all its earlier commits.")
    return str(url)


def _saved_card(model: Any) -> ModelCard | None:
    folder = folder_of(model)
    if folder:
        path = card_path(folder)
    else:
        try:
            path = hub_file(model.pretrained_cfg["hf_hub_id"], "README.md")
        except (KeyError, EntryNotFoundError):
            return None
    if not path.is_file():
        return None
    with as_input_error(f"Cannot read the card {path}", Exception):  # Decoding, YAML and the Hub's own checks.
        card: Any = ModelCard(path.read_text(encoding="utf-8-sig"))
    metrics = None if card.data.eval_results else run_metrics(model)
    if metrics:
        add_results(card.data, "model", metrics)
    return card


def _reason(error: BaseException) -> str:
    if isinstance(error, RuntimeError) and error.__cause__:  # The upload of a large file wraps its errors.
        error = error.__cause__
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        advice = "; check that your token may write there" if status in (401, 403) else ""
        if status == 429:
            advice = "; try again later"
        return f"the Hub refused with status {status} ({error.server_message or 'no reason given'}){advice}"
    if isinstance(error, ValueError):
        return " ".join(str(error).split()).rstrip(".")
    return f"the connection failed ({summary(error)}), so try again"
