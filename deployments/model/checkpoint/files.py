"""The files that a checkpoint is made of."""

import json
from pathlib import Path
from typing import Any


def read_json(path: Path) -> Any:
    """Returns the contents of a checkpoint's JSON file, or an empty dict if the file is absent."""
    if not path.is_file():
        return {}
    return json.loads(path.read_text(encoding="utf-8-sig"))
