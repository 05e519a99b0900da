"""That the pages for whoever is on call agree with the alerts and with the server."""

import re
import shlex

from deployments.launch.ray_settings import SERVING
from tests.support.manifests import alerts
from tests.support.needs import ROOT

RUNBOOK = "docs/how-to/alerts.md"


def test_each_alert_links_to_its_own_section_and_each_section_has_an_alert():
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in alerts()}
    sections = re.findall(r"(?m)^## (.*)", (ROOT / RUNBOOK).read_text())
    assert links == {section: f"{RUNBOOK}#{section.lower()}" for section in sections}


def test_the_runbook_names_only_metrics_and_error_codes_that_exist():
    runbook = (ROOT / RUNBOOK).read_text()
    metrics = (ROOT / "docs/reference/metrics.md").read_text()
    names = re.findall(r"rayloom_(\w+)", runbook)
    assert [name for name in names if f"`{name}`" not in metrics] == []
    errors = (ROOT / "docs/reference/api.md").read_text()
    codes = re.findall(r"(?m)^\| `(?!rayloom_)(\w+)` \|", runbook)
    assert codes
    assert [code for code in codes if f"`{code}`" not in errors] == []


def test_a_node_started_by_hand_gets_the_variables_of_the_launcher():
    page = (ROOT / "docs/how-to/cluster.md").read_text()
    (block,) = re.findall(r"(?s)```sh\n( *export RAY_AUTH_MODE.*?)```", page)
    exported = dict(word.split("=", 1) for word in shlex.split(block) if word != "export")
    assert exported == SERVING | {"RAY_AUTH_MODE": "token"}
