"""Every protocol that the ingress serves. To serve a new one, add it here."""

from deployments.ingress.api.admin.protocol import ADMIN, USAGE
from deployments.ingress.api.anthropic.protocol import ANTHROPIC
from deployments.ingress.api.assistants.protocol import ASSISTANTS
from deployments.ingress.api.audio.protocol import AUDIO
from deployments.ingress.api.batches.protocol import BATCHES
from deployments.ingress.api.console.protocol import CONSOLE
from deployments.ingress.api.lemonade.protocol import LEMONADE, LEMONADE_OPENAI
from deployments.ingress.api.openai.protocol import OPENAI
from deployments.ingress.api.operations.protocol import OPERATIONS
from deployments.ingress.api.responses.protocol import RESPONSES
from deployments.ingress.api.retrieval.protocol import RETRIEVAL
from deployments.ingress.api.sglang.protocol import SGLANG
from deployments.ingress.api.tokenize.protocol import TOKENIZER

PROTOCOLS = (
    OPENAI,
    RESPONSES,
    ASSISTANTS,
    BATCHES,
    ANTHROPIC,
    SGLANG,
    LEMONADE,
    LEMONADE_OPENAI,
    RETRIEVAL,
    AUDIO,
    TOKENIZER,
    OPERATIONS,
    USAGE,
    ADMIN,
    CONSOLE,
)
