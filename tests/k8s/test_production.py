"""What the production overlay promises beyond the others, by the rules of KubeRay 1.7."""

import pytest

from deployments.app import _ingress_deployment
from deployments.launch.serve_file import check_serve_config
from tests.support.manifests import (
    container,
    embedded,
    environment,
    groups,
    of_kind,
    pod_templates,
    ports,
    ray_service,
    selected,
    store_templates,
)


@pytest.fixture
def app(production):
    return check_serve_config(embedded(production)).app


def test_ingresses_fit_only_their_own_pods_and_no_model_fits_there(production, app):
    asked = _ingress_deployment(app).ray_actor_options["resources"]
    offers = {name: group.get("resources", {}) for name, group in groups(production).items()}
    assert [name for name, offer in offers.items() if asked.keys() <= offer.keys()] == ["ingress"]
    assert offers["ingress"]["CPU"] == "0"
    # KubeRay refuses a group that names resources in both places.
    assert groups(production)["ingress"]["rayStartParams"] == {}


def test_there_is_room_to_start_a_replacement_before_the_old_one_stops(production, app):
    (model,) = app.models
    assert groups(production)["ingress"]["maxReplicas"] >= 2 * app.ingress.most_replicas
    assert groups(production)["models"]["maxReplicas"] > model.most_replicas


def test_each_group_of_workers_has_a_budget_that_lets_one_pod_go(production, app):
    fewest = {"ingress": app.ingress.min_replicas, "models": app.models[0].fewest_replicas}
    templates = pod_templates(production) + store_templates(production)
    budgets = {}
    for budget in of_kind(production, "PodDisruptionBudget"):
        (template,) = selected(budget["spec"]["selector"], templates)
        budgets[template["metadata"]["labels"]["ray.io/group"]] = budget["spec"]
    assert budgets.keys() == fewest.keys()
    for name, budget in budgets.items():
        # Any other form needs the owner's scale subresource, which a RayCluster lacks.
        assert isinstance(budget["minAvailable"], int)
        assert 0 < budget["minAvailable"] < fewest[name] <= groups(production)[name]["minReplicas"]


def test_each_group_of_workers_spreads_its_own_pods(production):
    templates = pod_templates(production)
    for worker in templates[1:]:
        (spread,) = worker["spec"]["topologySpreadConstraints"]
        assert selected(spread["labelSelector"], templates) == [worker]


@pytest.mark.parametrize("store", ["postgres", "redis"])
def test_only_the_head_reaches_a_store(production, store):
    templates = pod_templates(production) + store_templates(production)
    service = production[f"Service/rayloom-{store}"]["spec"]
    policy = production[f"NetworkPolicy/rayloom-{store}"]["spec"]
    (pod,) = selected({"matchLabels": service["selector"]}, templates)
    assert ports(pod) == {port["name"]: port["port"] for port in service["ports"]}
    assert selected(policy["podSelector"], templates) == [pod]
    (rule,) = policy["ingress"]
    (source,) = rule["from"]
    assert selected(source["podSelector"], templates) == templates[:1]
    assert [port["port"] for port in rule["ports"]] == list(ports(pod))
    # The policy for Ray's pods would open Ray's ports to the store.
    assert not selected(production["NetworkPolicy/rayloom"]["spec"]["podSelector"], [pod])


def test_the_head_keeps_its_state_in_the_overlays_redis_and_takes_no_connections(production):
    options = ray_service(production)["rayClusterConfig"]["gcsFaultToleranceOptions"]
    redis = production["StatefulSet/rayloom-redis"]["spec"]["template"]
    service, port = options["redisAddress"].split(":")
    assert production[f"Service/{service}"]["spec"]["ports"][0]["port"] == int(port)
    assert options["redisPassword"]["valueFrom"] == environment(redis)["REDIS_PASSWORD"]
    assert container(redis)["args"][-2:] == ["--requirepass", "$(REDIS_PASSWORD)"]
    assert "externalStorageNamespace" not in options
    assert ray_service(production)["excludeHeadPodFromServeSvc"]
