"""That the manual agrees with the product."""

import re

import pytest
import yaml
from typer.main import get_command

from deployments.cli.main import app
from deployments.config import AppConfig, ImageConfig, IngressConfig, KeyLimits, ModelConfig
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SECTIONS = {
    "Server": AppConfig,
    "Models": ModelConfig,
    "Ingress": IngressConfig,
    "Images": ImageConfig,
}
SECTIONS["Key defaults"] = KeyLimits


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_configuration_page_has_every_key_with_its_default(heading):
    section = (
        (ROOT / "docs/configuration.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    )
    stated, fields = (
        dict(re.findall(r"(?m)^\| `(\w+)` \| ([^|]*) \|", section)),
        SECTIONS[heading].model_fields,
    )
    assert stated.keys() == fields.keys()
    for key, field in fields.items():
        if isinstance(field.default, str | int | float):
            assert yaml.safe_load(stated[key].split()[0].strip("`")) == field.default, key


def test_every_variable_is_on_the_configuration_page():
    source = "".join(path.read_text() for path in ROOT.glob("deployments/**/*.py"))
    page = (ROOT / "docs/configuration.md").read_text()
    assert {
        name for name in re.findall(r'"(RAYLOOM_\w+)"', source) if f"`{name}`" not in page
    } == set()


def test_every_command_is_on_the_commands_page():
    page = (ROOT / "docs/commands.md").read_text()
    for name, command in get_command(app).commands.items():
        for words in [f"{name} {inner}" for inner in getattr(command, "commands", [])] or [name]:
            assert f"`rayloom {words}" in page


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in PAGES:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link, anchor)
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in PAGES[0].read_text()] == []
