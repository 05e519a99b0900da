"""The errors that the steps of loading a model raise."""


class LoadError(Exception):
    """A model cannot be loaded. The message gives the cause in words meant for the operator."""


class DownloadError(LoadError):
    """The network, the Hub or the disk has failed, which says nothing about the model itself."""
