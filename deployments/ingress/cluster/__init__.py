"""This ingress's calls to Control, and what it last heard from it."""
