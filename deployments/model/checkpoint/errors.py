"""The error that every step of loading a model raises."""


class LoadError(Exception):
    """A model cannot be loaded. The message gives the cause in words meant for the operator."""
