"""The commands that need no running server: serve, init and check."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated, Any

import typer

from deployments.cli.output import CommandError, printable
from deployments.cli.settings import Settings, parse_settings
from deployments.launch.ray_settings import apply_ray_settings

if TYPE_CHECKING:
    from deployments.config import AppConfig

_DEFAULT_FILE = Path("serve_config.yaml")
_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# The default model's checkpoint names no sampling values, and at temperature 1 it often writes
# nonsense. Its makers suggest this temperature and top_p. The penalty keeps it from repeating a
# line without end. serve_config.yaml and the Kubernetes CPU overlay hold the same values.
_DEFAULT_MODEL_SAMPLING = {"temperature": 0.2, "top_p": 0.9, "repetition_penalty": 1.1}

Models = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MODEL]...", help="Hugging Face repositories, folders or GGUF files."),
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
    has_model_options = bool(host or port or settings)
    _check_serve_arguments(models, config, has_model_options)
    # Importing Ray takes seconds, so a mistake in the command line is reported before that.
    args = _checked_args(models, parse_settings(settings)) if models else None
    # Ray reads its variables when it is imported, so they are set before the imports below.
    apply_ray_settings(ray_dashboard)
    from deployments.launch.serve_file import read_serve_file
    from deployments.launch.start import start

    with tempfile.TemporaryDirectory(prefix="rayloom-") as folder:
        if args:
            path = Path(folder, _DEFAULT_FILE)
            _write_serve_file(path, host or "127.0.0.1", port or 8000, args)
        else:
            path = config or _DEFAULT_FILE
        with _report_config_errors(prefix=f"{path}: "):
            serve_file = read_serve_file(path)
        with _report_config_errors():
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
    _checked_args(names, settings={})
    text = _fill_config_template(names)
    mode = "w" if force else "x"
    try:
        with output.open(mode, encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise CommandError(f"{output} exists. --force replaces it.") from None
    except OSError as error:
        raise CommandError(f"Cannot write {output}: {error.strerror}.") from None
    command = "rayloom serve"
    if output != _DEFAULT_FILE:
        command += f" --config {output}"
    print(f"Wrote {output}. Start it with: {command}")


def check(
    config: Annotated[Path, typer.Argument(metavar="[FILE]")] = _DEFAULT_FILE,
    skip_sources: Annotated[
        bool, typer.Option("--skip-sources", help="Do not look at the models' files.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail too if a source cannot be reached.")
    ] = False,
) -> None:
    """Check a config file, its models' sources and the keys in the environment."""
    from deployments.launch.serve_file import read_serve_file
    from deployments.launch.start import check_environment

    with _report_config_errors(prefix=f"{config}: "):
        serve_file = read_serve_file(config)
    with _report_config_errors():
        key_ids = check_environment()
    source_notes = [] if skip_sources else _check_sources(serve_file.app, strict)
    print(f"{config} is valid:")
    print(serve_file.app.model_dump_json(indent=2, exclude_none=True))
    print("Keys from the environment and files:", ", ".join(key_ids) or "none")
    for note in source_notes:
        print(printable(note), file=sys.stderr)


def _check_sources(app: "AppConfig", strict: bool) -> list[str]:
    """Returns a line for each model and adapter, or raises a CommandError that names each fault."""
    from deployments.model.dry_run import Verdict, dry_run

    findings = dry_run(app.models)
    failing = {Verdict.CANNOT_LOAD, Verdict.COULD_NOT_TELL} if strict else {Verdict.CANNOT_LOAD}
    faults = [str(finding) for finding in findings if finding.verdict in failing]
    if faults:
        advice = "--skip-sources leaves out the check of sources."
        raise CommandError("\n".join([*faults, advice]))
    return [str(finding) for finding in findings]


def _check_serve_arguments(
    models: list[str] | None, config: Path | None, has_model_options: bool
) -> None:
    """Refuses a `rayloom serve` that does not name exactly one of models and a config file."""
    if models:
        if config:
            raise CommandError("Give either models or --config.")
        if models[0].lower().endswith((".yaml", ".yml")):
            raise CommandError(f"For a config file, run: rayloom serve --config {models[0]}")
    elif has_model_options:
        raise CommandError(
            "--host, --port and --set go with MODEL. With a config file, change them there."
        )
    elif not config and not _DEFAULT_FILE.exists():
        raise CommandError(
            f"There is no {_DEFAULT_FILE} here. Name a model: rayloom serve {_DEFAULT_MODEL}"
        )


def _checked_args(models: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the `args` of a config file that serves `models` with the settings from --set.

    A key that only the server has goes to the server. Any other key goes to every model.
    The default model also gets its sampling defaults, for each value that --set does not give.
    """
    from deployments.config import AppConfig, ModelConfig, parse_config

    server_keys = AppConfig.model_fields.keys() - ModelConfig.model_fields.keys()
    server_settings = {key: value for key, value in settings.items() if key in server_keys}
    model_settings = {key: value for key, value in settings.items() if key not in server_keys}
    # When --set gives the model a name, the MODEL argument says only where its files are.
    argument_key = "source" if "name" in model_settings else "name"
    entries: list[dict[str, Any]] = [{argument_key: model} | model_settings for model in models]
    args = server_settings | {"models": entries}
    with _report_config_errors():
        parse_config(args, within=())
    for entry in entries:
        if entry.get("source", entry["name"]) == _DEFAULT_MODEL:
            entry["sampling"] = _DEFAULT_MODEL_SAMPLING | entry.get("sampling", {})
    return args


def _write_serve_file(path: Path, host: str, port: int, args: dict[str, Any]) -> None:
    import yaml

    application = {"name": "rayloom", "import_path": "deployments.app:build", "args": args}
    document = {"http_options": {"host": host, "port": port}, "applications": [application]}
    path.write_text(yaml.safe_dump(document))


def _fill_config_template(names: list[str]) -> str:
    """Returns the text of a commented config file that serves the named models."""
    values = ", ".join(f"{key}: {value}" for key, value in _DEFAULT_MODEL_SAMPLING.items())
    default_sampling = "sampling: {" + values + "}"
    first, *others = names
    if first == _DEFAULT_MODEL:
        first_sampling = default_sampling
    else:
        first_sampling = "# sampling: {temperature: 0.7, top_p: 0.9}"
    other_entries = ""
    for name in others:
        other_entries += f"        - name: {_quote(name)}\n"
        if name == _DEFAULT_MODEL:
            other_entries += f"          {default_sampling}\n"
    template = files(__package__).joinpath("config_template.yaml").read_text(encoding="utf-8")
    return Template(template).substitute(
        first=_quote(first), sampling=first_sampling, others=other_entries
    )


def _quote(name: str) -> str:
    """Quotes any name for YAML, which accepts JSON's strings."""
    return json.dumps(name, ensure_ascii=False)


@contextlib.contextmanager
def _report_config_errors(prefix: str = "") -> Iterator[None]:
    """Turns a ConfigError into a CommandError, which is printed without a traceback."""
    from deployments.validation import ConfigError

    try:
        yield
    except ConfigError as error:
        raise CommandError(f"{prefix}{error}") from None
