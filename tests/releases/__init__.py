"""Holds today's code to what earlier releases stored and offered.

`recorded/` has a folder for each release, which `record.py` wrote by running that release.
"""
