"""Serves the web console's files."""
