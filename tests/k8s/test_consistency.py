"""What no schema checks: that the manifests agree with each other and with the server."""

import re
import subprocess
from importlib.metadata import version

import yaml
from prometheus_client.parser import text_string_to_metric_families

from deployments.launch.ray_settings import SERVING
from deployments.launch.serve_file import check_serve_config
from tests.support import needs
from tests.support.manifests import pod_templates, queries, render
from tests.support.server import ROOT, eventually, serve
from tests.support.wire import COMPLETIONS, streamed


def embedded(overlay):
    return yaml.safe_load(overlay["RayService"]["spec"]["serveConfigV2"])


def container(template):
    return template["spec"]["containers"][0]


def environment(template):
    return {
        entry["name"]: entry.get("value") or entry["valueFrom"]
        for entry in container(template)["env"]
    }


def ports(template):
    return {port["name"]: port["containerPort"] for port in container(template)["ports"]}


def selected(selector, templates):
    return [
        t for t in templates if selector["matchLabels"].items() <= t["metadata"]["labels"].items()
    ]


def test_selectors_and_ports(overlay):
    templates, policy = pod_templates(overlay), overlay["NetworkPolicy"]["spec"]
    monitor = render("monitoring")["PodMonitor"]
    assert selected(policy["podSelector"], templates) == templates
    assert selected(policy["ingress"][0]["from"][0]["podSelector"], templates) == templates
    assert selected(monitor["spec"]["selector"], templates) == templates[:1]
    assert monitor["metadata"]["namespace"] == overlay["RayService"]["metadata"]["namespace"]
    opened = {port["port"] for rule in policy["ingress"] for port in rule.get("ports", [])}
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in opened <= ports(templates[0]).keys()
    assert {ports(template)["serve"] for template in templates} == {
        check_serve_config(embedded(overlay)).port
    }


def test_secrets_and_volumes(overlay):
    secret = yaml.safe_load((ROOT / "k8s/secret.example.yaml").read_text())
    head, worker = pod_templates(overlay)
    values = [*environment(head).values(), *environment(worker).values()]
    references = [value["secretKeyRef"] for value in values if isinstance(value, dict)]
    credentials = render("monitoring")["PodMonitor"]["spec"]["podMetricsEndpoints"][0][
        "authorization"
    ]["credentials"]
    assert credentials.items() <= environment(head)["RAYLOOM_API_KEYS"]["secretKeyRef"].items()
    (mounted,), (mount,) = (
        (volume["secret"] for volume in head["spec"]["volumes"]),
        container(head)["volumeMounts"],
    )
    references += [{"name": mounted["secretName"], "key": item["key"]} for item in mounted["items"]]
    assert {(r["name"], r["key"]) for r in references} == {
        (secret["metadata"]["name"], k) for k in secret["stringData"]
    }
    assert (
        environment(head)["RAYLOOM_ADMIN_KEYS_FILE"]
        == f"{mount['mountPath']}/{mounted['items'][0]['path']}"
    )
    claim = worker["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert claim == overlay["PersistentVolumeClaim"]["metadata"]["name"]
    assert environment(worker)["HF_HOME"] == container(worker)["volumeMounts"][0]["mountPath"]


def test_drain_times_versions_and_sizes(overlay):
    spec, app = overlay["RayService"]["spec"], check_serve_config(embedded(overlay)).app
    for template in pod_templates(overlay):
        node_drain = float(environment(template)["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
        assert (
            app.request_timeout_s < node_drain < template["spec"]["terminationGracePeriodSeconds"]
        )
        assert (
            f"USER {template['spec']['securityContext']['runAsUser']}\n"
            in (ROOT / "Dockerfile").read_text()
        )
        assert container(template)["image"] == "rayloom:0.1.0"
    assert app.request_timeout_s < spec["rayClusterDeletionDelaySeconds"]
    assert spec["rayClusterConfig"]["rayVersion"] == version("ray")
    (model,), (workers,) = app.models, spec["rayClusterConfig"]["workerGroupSpecs"]
    limits = container(workers["template"])["resources"]["limits"]
    assert model.num_gpus == float(limits.get("nvidia.com/gpu", 0))
    assert model.num_gpus or model.num_cpus == float(limits["cpu"])
    assert model.most_replicas <= workers["maxReplicas"]


def test_the_image_sets_what_the_launcher_does():
    image = dict(re.findall(r"(RAY_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
    assert image == SERVING


def test_promtool_accepts_the_alerts_and_the_dashboards_queries(tmp_path):
    rules = render("monitoring")["PrometheusRule"]["spec"]
    recorded = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries())]
    rules["groups"].append({"name": "queries", "rules": recorded})
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    result = subprocess.run(
        [needs.program("promtool"), "check", "rules", tmp_path / "rules.yaml"], capture_output=True
    )
    assert result.returncode == 0, result.stderr


def test_the_embedded_config_boots_and_has_every_metric_in_use(
    overlay, scripted_folder, postgres, tmp_path
):
    document = embedded(overlay)
    document["applications"][0]["args"]["models"][0]["source"] = str(scripted_folder)
    (tmp_path / "admin-keys").write_text("boss\n")
    env = {
        "RAYLOOM_ADMIN_KEYS_FILE": str(tmp_path / "admin-keys"),
        "RAYLOOM_DATABASE_URL": postgres.new_database(),
    }
    env["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 4, "GPU": 1}'  # a worker pod's, as logical resources
    with serve(tmp_path, env=env, key="boss", document=document) as server:
        assert (
            streamed(server, COMPLETIONS, prompt="Now start")[-1]["choices"][0]["finish_reason"]
            == "stop"
        )
        server.http.get("/v1/nope")
        with server.abandoned(COMPLETIONS, {"prompt": ["a"] * 2000, "ignore_eos": True}):
            eventually(lambda: server.metric("rayloom_running_sequences"))

        def missing():
            families = text_string_to_metric_families(server.http.get("/metrics").text)
            labels = {
                sample.name: sample.labels.keys()
                for family in families
                for sample in family.samples
            }
            for query in queries():
                groupings = re.findall(r"by \(([^)]*)\)", query) + re.findall(r'(\w+)=~?"', query)
                wanted = set(re.findall(r"\w+", " ".join(groupings)))
                yield from (
                    n
                    for n in re.findall(r"rayloom_\w+", query)
                    if n not in labels or wanted - labels[n]
                )

        eventually(
            lambda: (
                server.metric("rayloom_cancellations_total")
                and server.metric("rayloom_errors_total")
            )
        )
        eventually(lambda: server.metric("rayloom_time_per_token_seconds_count"))
        assert list(missing()) == []
