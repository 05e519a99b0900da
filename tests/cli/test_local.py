"""The config that `rayloom serve MODEL` and `rayloom init` make."""

import pytest
from typer.testing import CliRunner

from deployments.cli import local
from deployments.cli.main import app
from deployments.config import SamplingDefaults
from deployments.launch import start
from deployments.launch.serve_file import read_serve_file
from tests.support.needs import ROOT

SHIPPED = read_serve_file(ROOT / "serve_config.yaml")
DEFAULT_MODEL = SHIPPED.app.models[0]


def rayloom(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture
def served(monkeypatch):
    """A function that runs `rayloom serve` up to the start of Ray, and returns its config."""
    files = []
    monkeypatch.setattr(local, "apply_ray_settings", lambda ray_dashboard: None)
    monkeypatch.setattr(start, "start", lambda path, serve_file, _: files.append(serve_file))

    def run(*arguments):
        rayloom("serve", *arguments)
        return files.pop().app

    return run


def test_set_gives_every_model_its_sampling_defaults(served):
    config = served("a", "b", "--set", "sampling.temperature=0.3", "--set", "ingress.nodes=any")
    assert [model.sampling for model in config.models] == [SamplingDefaults(temperature=0.3)] * 2
    assert config.ingress.nodes == "any"


def test_only_the_default_model_comes_with_the_shipped_sampling_defaults(served):
    default, other = served(DEFAULT_MODEL.name, "other").models
    assert default.sampling == DEFAULT_MODEL.sampling != SamplingDefaults()
    assert other.sampling == SamplingDefaults()


def test_set_changes_one_of_the_default_models_values_and_keeps_the_rest(served):
    (model,) = served(DEFAULT_MODEL.name, "--set", "sampling.temperature=0").models
    assert model.sampling == DEFAULT_MODEL.sampling.model_copy(update={"temperature": 0})


@pytest.mark.parametrize("names", [[], ["other", DEFAULT_MODEL.name]])
def test_init_writes_the_shipped_sampling_defaults_and_controller_options(tmp_path, names):
    rayloom("init", *names, "--output", str(tmp_path / "config.yaml"))
    written = read_serve_file(tmp_path / "config.yaml")
    *others, default = written.app.models
    assert default.sampling == DEFAULT_MODEL.sampling != SamplingDefaults()
    assert all(model.sampling == SamplingDefaults() for model in others)
    assert written.schema.controller_options == SHIPPED.schema.controller_options
