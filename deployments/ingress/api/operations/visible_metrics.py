"""The part of the metrics that a key which is limited to some models may see."""

from prometheus_client import Metric

from deployments.contracts.keys import Key

_LABELS_THAT_NAME_MODELS = ("model", "adapter")


def visible_metrics(families: list[Metric], key: Key | None) -> list[Metric]:
    """An admin can list every model anyway, and a scrape key is there to see them all."""
    if key is None or key.admin or key.scrapes_only or key.limits.models is None:
        return families
    allowed = set(key.limits.models)
    visible = []
    for family in families:
        shown = Metric(family.name, family.documentation, family.type)
        shown.samples = [each for each in family.samples if _models_in(each.labels) <= allowed]
        visible.append(shown)
    return visible


def _models_in(labels: dict[str, str]) -> set[str]:
    return {labels[name] for name in _LABELS_THAT_NAME_MODELS if name in labels}
