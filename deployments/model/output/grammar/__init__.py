"""Keeps output within a schema or grammar, through llguidance."""
