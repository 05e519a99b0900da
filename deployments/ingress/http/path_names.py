"""The name of a model, an adapter or an alias, as a part of a URL's path."""

from typing import Annotated

from pydantic import AfterValidator

PathName = Annotated[str, AfterValidator(str.strip)]
"""Spaces around a name are dropped, as they are in a body.

A browser reads `.` and `..` as steps along the path however they are escaped, so `%20.` is its
only way to name such a model.
"""
