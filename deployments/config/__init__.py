"""Every setting in the `args` of a Serve config file.

docs/reference/configuration.md says what each setting does.
"""

from deployments.config.aliases import MAX_ALIASES, AliasConfig, AliasTarget
from deployments.config.keys import DEFAULT_STORAGE_MB, Budget, KeyLimits
from deployments.config.models import (
    MAX_ADAPTERS,
    MAX_REPLICAS,
    AdapterConfig,
    ModelConfig,
    Price,
    SamplingDefaults,
)
from deployments.config.server import (
    AppConfig,
    AudioConfig,
    ImageConfig,
    IngressConfig,
    parse_config,
)

__all__ = [
    "DEFAULT_STORAGE_MB",
    "MAX_ADAPTERS",
    "MAX_ALIASES",
    "MAX_REPLICAS",
    "AdapterConfig",
    "AliasConfig",
    "AliasTarget",
    "AppConfig",
    "AudioConfig",
    "Budget",
    "ImageConfig",
    "IngressConfig",
    "KeyLimits",
    "ModelConfig",
    "Price",
    "SamplingDefaults",
    "parse_config",
]
