"""What makes one version of a model, and the name of the Serve application that runs it.

Serve restarts every deployment of an application when any of its settings changes. So each version
of each model has an application of its own, which no other change touches.
"""

import hashlib
import re

from deployments.config import ModelConfig

SCALING_KEYS = frozenset(
    {"load", "min_replicas", "max_replicas", "target_ongoing_requests", "scale_down_after_s"}
)
"""The settings that say how many replicas run."""
UNVERSIONED_KEYS = SCALING_KEYS | {"price"}
"""The settings that no replica depends on. A change of any other makes a new version."""

_DIGEST_LENGTH = 16


class VersionNames:
    """Names the applications of one Rayloom. A Ray cluster may run several."""

    def __init__(self, main_app: str, environment: str) -> None:
        """`environment` stands for the code and variables with which replicas are started."""
        self._main_app = main_app
        self._environment = environment
        # An earlier release named the applications of added models "-added-".
        pattern = rf"{re.escape(main_app)}-(model|added)-[0-9a-f]{{{_DIGEST_LENGTH}}}"
        self._pattern = re.compile(pattern)

    def app_for(self, config: ModelConfig) -> str:
        unscaled = with_scaling_of(ModelConfig(name=config.name), config)
        identity = f"{unscaled.digest} {self._environment}"
        digest = hashlib.sha256(identity.encode()).hexdigest()[:_DIGEST_LENGTH]
        return f"{self._main_app}-model-{digest}"

    def is_ours(self, app: str) -> bool:
        return self._pattern.fullmatch(app) is not None


def version_of(app: str) -> str:
    """The id by which operators see a version. It ends the name of the version's application."""
    return app[-_DIGEST_LENGTH:]


def with_scaling_of(scaled: ModelConfig, config: ModelConfig) -> ModelConfig:
    """Returns `config` with the replica counts and other unversioned settings of `scaled`."""
    return config.model_copy(update={key: getattr(scaled, key) for key in UNVERSIONED_KEYS})
