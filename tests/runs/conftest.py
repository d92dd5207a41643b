import pytest


@pytest.fixture(autouse=True)
def charts_left_undrawn(monkeypatch):
    """Drawing takes a fifth of a tiny run's time, and the reports' own tests look at the charts."""
    monkeypatch.setattr("timm_sebow.runs.reports.figures.figure_uri", lambda figure: "data:,")
