"""Traces for OpenTelemetry. The ingress makes every span, so a replica that dies loses none.

No span holds a client's text. That rules out prompts and replies, and also error messages, URL
paths and the names of unknown models, which may quote them.
"""
