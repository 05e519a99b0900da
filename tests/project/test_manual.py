"""That the manual agrees with the product."""

import re

import pytest
import yaml
from typer.main import get_command

from deployments import config
from deployments.cli.main import app
from tests.support.needs import ROOT

README = ROOT / "README.md"
PAGES = [ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = ROOT / "docs/reference"
SECTIONS = {
    "Server": config.AppConfig,
    "Models": config.ModelConfig,
    "Sampling": config.SamplingDefaults,
    "Adapters": config.AdapterConfig,
    "Ingress": config.IngressConfig,
    "Images": config.ImageConfig,
    "Audio": config.AudioConfig,
    "Key defaults": config.KeyLimits,
}


def examples(page, language=r"\w+"):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_configuration_page_has_every_key_with_its_default(heading):
    page = (REFERENCE / "configuration.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    stated_defaults = dict(re.findall(r"(?m)^\| `(\w+)` \| ([^|]*) \|", section))
    fields = SECTIONS[heading].model_fields
    assert stated_defaults.keys() == fields.keys()
    for key, field in fields.items():
        if isinstance(field.default, str | int | float):
            first_word = stated_defaults[key].split()[0].strip("`")
            assert yaml.safe_load(first_word) == field.default, key


def test_every_variable_is_on_the_configuration_page():
    source = "".join(path.read_text() for path in ROOT.glob("deployments/**/*.py"))
    page = (REFERENCE / "configuration.md").read_text()
    variables = re.findall(r'"(RAYLOOM_\w+)"', source)
    assert [name for name in variables if f"`{name}`" not in page] == []


def test_every_command_is_on_the_commands_page():
    page = (REFERENCE / "commands.md").read_text()
    for name, command in get_command(app).commands.items():
        subcommands = [f"{name} {inner}" for inner in getattr(command, "commands", [])]
        for words in subcommands or [name]:
            assert f"`rayloom {words}" in page


def test_every_link_leads_somewhere():
    for page in (README, *PAGES):
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link, anchor)


def test_the_readme_lists_every_page():
    readme = README.read_text()
    assert [page for page in PAGES if f"({page.relative_to(ROOT)})" not in readme] == []


def test_every_page_has_an_example():
    assert [page.name for page in PAGES if not examples(page)] == []


def test_every_example_of_settings_is_valid():
    documents = [yaml.safe_load(text) for page in PAGES for text in examples(page, "yaml")]
    assert documents
    for document in documents:
        if "applications" in document:
            config.parse_config(document["applications"][0]["args"])
        else:
            config.parse_config({"models": [{"name": "any"}]} | document)


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_every_path_that_a_page_for_developers_names_exists(page):
    paths = re.findall(r"`([a-z_]+/[\w./]*)`", (ROOT / page).read_text())
    assert paths
    roots = (ROOT, ROOT / "deployments")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_the_folder_map_has_every_folder_of_the_source():
    page = (ROOT / "docs/architecture.md").read_text()
    source = ROOT / "deployments"
    parents = (source, source / "ingress", source / "control", source / "model", source / "engine")
    packages = [init.parent for parent in parents for init in parent.glob("*/__init__.py")]
    assert [folder for folder in packages if f"`{folder.relative_to(source)}/" not in page] == []
