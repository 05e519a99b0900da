"""Declares transcriptions and translations."""

from deployments.ingress.api.audio.routes import audio_routes
from deployments.ingress.api.descriptor import WireProtocol

AUDIO = WireProtocol("Audio", (audio_routes,))
