"""The commands that need no running server: serve, init and check."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated, Any

import typer

from deployments.cli.output import CommandError
from deployments.cli.settings import Settings, parse_settings
from deployments.launch.ray_settings import apply_ray_settings

_DEFAULT_FILE = Path("serve_config.yaml")
_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Models = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MODEL]...", help="Hugging Face repositories or folders."),
]


def serve(
    models: Models = None,
    config: Annotated[Path | None, typer.Option(help="A config file, in place of MODEL.")] = None,
    host: Annotated[
        str | None, typer.Option(help="Default: 127.0.0.1. Any other needs keys.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8000.")] = None,
    settings: Settings = None,
    ray_dashboard: Annotated[
        bool, typer.Option("--ray-dashboard", help="Start Ray's dashboard too.")
    ] = False,
) -> None:
    """Serve models, or else serve_config.yaml."""
    if config and models:
        raise CommandError("Give either models or --config.")
    if not models and (host or port or settings):
        raise CommandError(
            "--host, --port and --set go with MODEL. With a config file, change them there."
        )
    if not (models or config or _DEFAULT_FILE.exists()):
        raise CommandError(
            f"There is no {_DEFAULT_FILE} here. Name a model: rayloom serve {_DEFAULT_MODEL}"
        )
    if models and models[0].lower().endswith((".yaml", ".yml")):
        raise CommandError(f"For a config file, run: rayloom serve --config {models[0]}")
    apply_ray_settings(ray_dashboard)
    from deployments.launch.serve_file import read_serve_file
    from deployments.launch.start import start

    with tempfile.TemporaryDirectory(prefix="rayloom-") as folder:
        path = config or _DEFAULT_FILE
        if models:
            path = Path(folder, _DEFAULT_FILE)
            _write_config(path, host or "127.0.0.1", port or 8000, models, parse_settings(settings))
        with _config_errors(f"{path}: "):
            serve_file = read_serve_file(path)
        with _config_errors():
            start(path, serve_file, ray_dashboard)


def init(
    models: Models = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write.")
    ] = _DEFAULT_FILE,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented config file."""
    names = models or [_DEFAULT_MODEL]
    _checked_args(names, {})
    first, *others = (
        json.dumps(name, ensure_ascii=False) for name in names
    )  # JSON's strings are YAML's too
    template = Template(
        files(__package__).joinpath("config_template.yaml").read_text(encoding="utf-8")
    )
    text = template.substitute(
        first=first, others="".join(f"        - name: {name}\n" for name in others)
    )
    try:
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise CommandError(f"{output} exists. --force replaces it.") from None
    except OSError as error:
        raise CommandError(f"Cannot write {output}: {error.strerror}.") from None
    print(
        f"Wrote {output}. Start it with: rayloom serve"
        + f" --config {output}" * (output != _DEFAULT_FILE)
    )


def check(config: Annotated[Path, typer.Argument(metavar="[FILE]")] = _DEFAULT_FILE) -> None:
    """Check a config file and the keys in the environment."""
    from deployments.launch.serve_file import read_serve_file
    from deployments.launch.start import check_environment

    with _config_errors(f"{config}: "):
        serve_file = read_serve_file(config)
    with _config_errors():
        key_ids = check_environment()
    print(f"{config} is valid:\n{serve_file.app.model_dump_json(indent=2, exclude_none=True)}")
    print("Keys from the environment and files:", ", ".join(key_ids) or "none")


def _checked_args(models: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    """A setting is the server's if the server has such a key, and otherwise every model's."""
    from deployments.config import AppConfig, ModelConfig, parse_config

    own = {
        key: settings[key]
        for key in settings.keys() & AppConfig.model_fields.keys() - ModelConfig.model_fields.keys()
    }
    shared = {key: value for key, value in settings.items() if key not in own}
    # With a name of its own, the argument still says where the model is.
    origin = "source" if "name" in shared else "name"
    args = own | {"models": [{origin: model} | shared for model in models]}
    with _config_errors():
        parse_config(args, within=())
    return args


def _write_config(
    path: Path, host: str, port: int, models: list[str], settings: dict[str, Any]
) -> None:
    import yaml

    application = {
        "name": "rayloom",
        "import_path": "deployments.app:build",
        "args": _checked_args(models, settings),
    }
    path.write_text(
        yaml.safe_dump(
            {"http_options": {"host": host, "port": port}, "applications": [application]}
        )
    )


@contextlib.contextmanager
def _config_errors(prefix: str = "") -> Iterator[None]:
    from deployments.config import ConfigError

    try:
        yield
    except ConfigError as error:
        raise CommandError(f"{prefix}{error}") from None
