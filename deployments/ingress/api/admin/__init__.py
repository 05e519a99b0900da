"""The /admin API for models, keys and usage.

Control does the work. These routes check the request and shape the reply.
"""
