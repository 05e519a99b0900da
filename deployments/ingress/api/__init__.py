"""A folder for each wire protocol. They only translate: a body to a request, and events to a reply.

descriptor.py says what a protocol declares, and registry.py lists those that are served.
"""
