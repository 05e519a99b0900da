"""Which files a checkpoint is made of. Files are named by their paths inside the checkpoint."""

import json
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from deployments.model.checkpoint.errors import LoadError

# sentence-transformers keeps each module in a numbered folder, such as 2_Dense. A repository's
# other folders, such as onnx, mostly hold the whole model again in another format.
_MODULE_FOLDER = "[0-9]*/"
_SETTINGS_PATTERNS = [
    *(
        folder + name
        for folder in ("", _MODULE_FOLDER)
        for name in ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken")
    ),
    "additional_chat_templates/*.jinja",
]
_SAFETENSORS_INDEX = "model.safetensors.index.json"
_SAFETENSORS_PATTERNS = ["model*.safetensors", _MODULE_FOLDER + "model.safetensors"]
_PYTORCH_PATTERNS = ["pytorch_model*.bin", _MODULE_FOLDER + "pytorch_model.bin"]
_WEIGHT_PATTERNS = _SAFETENSORS_PATTERNS + _PYTORCH_PATTERNS

# transformers loads the first of these files that exists. An index lists a checkpoint's shards.
_WEIGHT_ENTRY_POINTS = (
    "model.safetensors",
    _SAFETENSORS_INDEX,
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_VOCABULARY_PATTERNS = ["tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.tiktoken"]


def read_json(path: Path) -> Any:
    """Returns the contents of a checkpoint's JSON file, or an empty dict if the file is absent."""
    if not path.is_file():
        return {}
    return json.loads(path.read_text(encoding="utf-8-sig"))


def read_json_object(path: Path, shown_as: str | None = None) -> dict[str, Any]:
    """Like `read_json`, but raises LoadError unless the file holds an object.

    The error calls the file `shown_as`, or else by its path.
    """
    name = shown_as or path
    try:
        contents = read_json(path)
    except (OSError, ValueError) as error:
        raise LoadError(f"{name} cannot be read: {error}") from error
    if not isinstance(contents, dict):
        raise LoadError(f"{name} does not hold a JSON object")
    return contents


def needed_files(names: Collection[str]) -> list[str]:
    """Chooses the files to download from all the files of a repository.

    A folder often holds its weights in two formats, and then only the safetensors are chosen.
    """
    safetensors = _matching(names, _SAFETENSORS_PATTERNS)
    index = _matching(names, [_SAFETENSORS_INDEX])
    folders_with_safetensors = {Path(name).parent for name in safetensors + index}
    pytorch = [
        name
        for name in _matching(names, _PYTORCH_PATTERNS)
        if Path(name).parent not in folders_with_safetensors
    ]
    return _matching(names, _SETTINGS_PATTERNS) + safetensors + pytorch


def has_weights(names: Collection[str]) -> bool:
    """Tells whether the files include weights of the model itself, and not only of its modules."""
    has_usual_names = any("/" not in name for name in _matching(names, _WEIGHT_PATTERNS))
    return has_usual_names or _SAFETENSORS_INDEX in names


def indexed_shards(folder: Path) -> list[str]:
    """Returns the shards in a folder's index, which may have any name, as layers-0.safetensors.

    The list is empty if there is no index, or a damaged one. The load then reports that.
    """
    try:
        return sorted(set(map(str, read_json(folder / _SAFETENSORS_INDEX)["weight_map"].values())))
    except (ValueError, KeyError, TypeError, AttributeError):
        return []


def is_settings_file(name: str) -> bool:
    """Tells whether a file is one of the small ones that describe a model or its vocabulary."""
    return bool(_matching([name], _SETTINGS_PATTERNS))


def files_in(folder: Path) -> list[Path]:
    """Returns the files in a local folder that can affect the model, in a fixed order."""
    patterns = _SETTINGS_PATTERNS + _WEIGHT_PATTERNS
    paths = {path for pattern in patterns for path in folder.glob(pattern)}
    shards = {folder / name for name in indexed_shards(folder) if (folder / name).is_file()}
    return sorted(paths | shards)


def gguf_names_in(folder: Path, depth: int = 8) -> list[str]:
    """Returns the GGUF files in a folder and its subfolders, down to `depth` levels in all."""
    patterns = ["*/" * level + "*.[gG][gG][uU][fF]" for level in range(depth)]
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]


def weight_files(folder: Path, pending: Collection[Path] = ()) -> list[Path]:
    """Returns the files that a model's or a module's weights are read from.

    The list is empty if the folder has no weights. Shards are listed even if they do not exist.
    The `pending` files count as present, although they have yet to be downloaded.
    """
    names = list(_WEIGHT_ENTRY_POINTS)
    if named_in_config := read_json(folder / "config.json").get("transformers_weights"):
        names = [named_in_config]
    for name in names:
        path = folder / name
        if not path.is_file() and path not in pending:
            continue
        if path.suffix != ".json":
            return [path]
        shards = set(read_json(path)["weight_map"].values())
        return [folder / shard for shard in sorted(shards)]
    return []


def require_weight_files(folder: Path, pending: Collection[Path] = ()) -> list[Path]:
    """Like `weight_files`, but raises LoadError unless there are some, and none is missing."""
    try:
        paths = weight_files(folder, pending)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"the config.json or the index of shards in {folder} is not valid: {error}"
        raise LoadError(message) from error
    if not paths:
        raise LoadError(f"{folder} has no weights in safetensors or PyTorch format")
    for path in paths:
        if not path.is_file() and path not in pending:
            raise LoadError(f"{folder} lacks the shard {path.name}")
    return paths


def has_vocabulary(folder: Path) -> bool:
    """Tells whether a folder has a file from which a tokenizer can read its tokens."""
    return any(any(folder.glob(pattern)) for pattern in _VOCABULARY_PATTERNS)


def looks_complete(folder: Path) -> bool:
    """Tells whether a folder has a config, a vocabulary, every shard and every module's settings.

    The check is for a cached snapshot whose true list of files is not known.
    """
    weights = weight_files(folder)
    required = [folder / "config.json", *weights]
    for module in read_json(folder / "modules.json"):
        # A Normalize module has no files.
        if not module["type"].endswith("Normalize"):
            required.append(folder / module["path"] / "config.json")
    return bool(weights) and has_vocabulary(folder) and all(path.is_file() for path in required)


def _matching(names: Collection[str], patterns: list[str]) -> list[str]:
    """Returns the names that match a pattern. As in a shell, a star does not match a slash."""

    def matches(name: str, pattern: str) -> bool:
        return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)

    return [name for name in names if any(matches(name, pattern) for pattern in patterns)]
