"""`publish` and `export`: a trained model, handed on."""

from pathlib import Path

from ..hub.exporting import check_export_path, export
from ..hub.loading import load_model
from ..hub.publishing import publish
from .model_settings import ExportSettings, PublishSettings
from .settings import HubSettings


def run_publishing(settings: PublishSettings) -> None:
    push(settings.model, settings.repo_id, settings)


def push(model: str | Path, repo_id: str, settings: HubSettings) -> None:
    url = publish(model, repo_id, public=settings.public, license=settings.license, data_credit=settings.data_credit)
    print(f"Published to {url}.")


def run_export(settings: ExportSettings) -> None:
    check_export_path(settings.output)
    export(load_model(settings.model), settings.output, settings.inference)
    print(f"Wrote {settings.output}.")
