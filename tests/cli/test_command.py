"""What the `rayloom` command does with no server."""

import re

import pytest

from deployments.cli.output import table
from deployments.cli.settings import parse_settings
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
    assert imported & {"typer", "ray", "torch", "transformers", "numpy", "httpx", "aiohttp"} == {
        "typer"
    }


def test_init_writes_a_config_that_checks_and_never_overwrites_one(tmp_path):
    names = ["org/first", 'no: "$x" #🦩', "1.10"]
    output_of(run("init", *names, cwd=tmp_path))
    assert [
        model.name for model in read_serve_file(tmp_path / "serve_config.yaml").app.models
    ] == names
    assert "--force" in error_line(run("init", cwd=tmp_path))
    assert "org/first" in output_of(run("check", cwd=tmp_path))


def test_the_commented_keys_work_and_show_their_defaults(tmp_path):
    output_of(run("init", "-o", path := tmp_path / "config.yaml"))
    path.write_text(re.sub(r"(?m)^( +)# ", r"\1", path.read_text()))
    app = read_serve_file(path).app
    plain = AppConfig(models=[ModelConfig(name=app.models[0].name)])
    assert {key for key, value in app if value != getattr(plain, key)} == {
        "models",
        "cors_origins",
        "key_defaults",
    }
    examples = {"source", "max_context", "kv_cache_gb"}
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
def test_an_error_is_one_line_that_names_its_cause(tmp_path, words, cause):
    assert cause in error_line(
        run(*(word.format(port=free_port()) for word in words), cwd=tmp_path)
    )


def test_settings_stay_text_unless_they_are_lists_or_objects():
    given = ["revision=1.10", 'cors-origins=["*"]', "chat_template={{ a }}=b"]
    assert parse_settings(given) == {
        "revision": "1.10",
        "cors_origins": ["*"],
        "chat_template": "{{ a }}=b",
    }


def test_a_table_lines_up_and_cannot_steer_the_terminal():
    rows = [["模型", 0], ["a\nb", None], ["\x1b[2J", "[bold]"]]
    assert table(rows) == "模型     0\na b      -\n\\x1b[2J  [bold]"
