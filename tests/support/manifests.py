"""The Kubernetes manifests, rendered."""

import functools
import subprocess

import yaml

from tests.support import needs
from tests.support.needs import ROOT


@functools.cache
def _kustomize(folder):
    return subprocess.check_output([needs.program("kubectl"), "kustomize", ROOT / "k8s" / folder])


def render(folder):
    """A kustomization's objects, by kind and name, as in `RayService/rayloom`."""
    documents = yaml.load_all(_kustomize(folder), yaml.CSafeLoader)
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in documents}


def of_kind(overlay, kind):
    return [each for each in overlay.values() if each["kind"] == kind]


def ray_service(overlay):
    return overlay["RayService/rayloom"]["spec"]


def embedded(overlay):
    """Returns the Serve config file that an overlay's RayService holds."""
    return yaml.safe_load(ray_service(overlay)["serveConfigV2"])


def groups(overlay):
    """The head's group and then the workers', by the name that KubeRay labels their pods with."""
    cluster = ray_service(overlay)["rayClusterConfig"]
    workers = {group["groupName"]: group for group in cluster["workerGroupSpecs"]}
    return {"headgroup": cluster["headGroupSpec"], **workers}


def pod_templates(overlay):
    """The templates of Ray's pods, with the label that KubeRay adds for their group."""
    templates = []
    for name, group in groups(overlay).items():
        labels = group["template"]["metadata"]["labels"] | {"ray.io/group": name}
        templates.append(group["template"] | {"metadata": {"labels": labels}})
    return templates


def store_templates(overlay):
    """The templates of any PostgreSQL and Redis pods, with the volumes that Kubernetes adds."""
    templates = []
    for each in of_kind(overlay, "StatefulSet"):
        template = each["spec"]["template"]
        names = [claim["metadata"]["name"] for claim in each["spec"]["volumeClaimTemplates"]]
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
        templates.append(template | {"spec": template["spec"] | {"volumes": volumes}})
    return templates


def container(template):
    return template["spec"]["containers"][0]


def environment(template):
    """Returns each variable's value, or the reference from which Kubernetes takes the value."""
    return {
        entry["name"]: entry.get("value") or entry["valueFrom"]
        for entry in container(template)["env"]
    }


def ports(template):
    return {port["name"]: port["containerPort"] for port in container(template)["ports"]}


def selected(selector, templates):
    """Returns the pod templates that a label selector matches."""
    wanted = selector["matchLabels"].items()
    return [each for each in templates if wanted <= each["metadata"]["labels"].items()]


def alerts():
    rule_groups = render("monitoring")["PrometheusRule/rayloom"]["spec"]["groups"]
    return [rule for group in rule_groups for rule in group["rules"]]


def queries():
    config_map = render("monitoring")["ConfigMap/rayloom-dashboard"]
    dashboard = yaml.safe_load(config_map["data"]["dashboard.json"])
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [item["expr"].replace("$__rate_interval", "1m") for item in alerts() + targets]
