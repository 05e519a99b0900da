"""OpenAI's Assistants API: assistants, threads, messages and runs.

A run is a background job, so it outlives its request and any ingress can show it. A run that calls
tools takes several generations, with a wait for the client between them. Each is a segment.
"""
