"""What the `rayloom` command does with no server."""

import re
import subprocess
import sys

import pytest

from deployments.cli.main import main
from deployments.config import AppConfig, ModelConfig
from deployments.launch.serve_file import read_serve_file
from tests.support.command import error_line, output_of, run
from tests.support.server import free_port


@pytest.mark.parametrize(
    "words", [(), ("--help",), ("models",), ("serve", "--help"), ("bench", "--help")]
)
def test_help_imports_nothing_slow(words):
    result = run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert output_of(result).startswith("Usage: rayloom")
    assert "typer" in imported
    assert not imported & {"ray", "torch", "transformers", "numpy", "httpx", "aiohttp"}


def test_init_writes_a_config_that_checks_and_never_overwrites_one(tmp_path):
    names = ["org/first", 'no: "$x" #🦩', "1.10"]
    output_of(run("init", *names, cwd=tmp_path))
    written = read_serve_file(tmp_path / "serve_config.yaml").app.models
    assert [model.name for model in written] == names
    assert "--force" in error_line(run("init", cwd=tmp_path))
    assert "org/first" in output_of(run("check", "--skip-sources", cwd=tmp_path))


def test_the_commented_keys_work_and_show_their_defaults(tmp_path):
    path = tmp_path / "config.yaml"
    output_of(run("init", "org/model", "-o", path))
    path.write_text(re.sub(r"(?m)^( +)# ", r"\1", path.read_text()))
    app = read_serve_file(path).app
    plain = AppConfig(models=[ModelConfig(name=app.models[0].name)])
    changed = {key for key, value in app if value != getattr(plain, key)}
    assert changed == {"models", "cors_origins", "key_defaults"}
    examples = {"source", "max_context", "kv_cache_gb", "sampling"}
    assert app.models[0].as_written.keys() == {"name", "min_replicas", "max_replicas", *examples}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--nope"], "No such option: --nope"),
        (["models", "load"], "Missing argument"),
        (["--url", "127.0.0.1:{port}", "models", "list"], "Cannot reach http://127.0.0.1:"),
        (["--url", "ftp://127.0.0.1:{port}", "usage"], "unsupported protocol"),
        (["--key", "“quoted”", "keys", "list"], "Copy it again"),
        (["bench", "--workload", "all"], "Choose from single"),
        (["serve"], "Name a model"),
        (["serve", "config.yaml"], "--config config.yaml"),
        (["serve", "--config", "config.yaml", "--port", "1"], "change them there"),
        (["serve", "m", "--set", "int8"], "KEY=VALUE"),
        (["serve", "m", "--set", "quantisation=int8"], "nearest valid key is 'quantization'"),
        (["serve", "m", "--set", "max_context=x", "--set", "console=maybe"], "(got 'x'); console"),
        (["check", "missing.yaml"], "No such file"),
        (["init", "-o", "no/folder.yaml"], "Cannot write"),
    ],
)
def test_an_error_is_one_line_that_names_its_cause(tmp_path, monkeypatch, capsys, words, cause):
    """The command runs in this process, as starting one for each case would take seconds."""
    arguments = [word.format(port=free_port()) for word in words]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["rayloom", *arguments])
    with pytest.raises(SystemExit) as ending:
        main()
    result = subprocess.CompletedProcess(arguments, ending.value.code, *capsys.readouterr())
    assert cause in error_line(result)
