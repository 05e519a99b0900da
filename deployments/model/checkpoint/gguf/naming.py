"""How GGUF files are named: Qwen3-Q4_K_M-00001-of-00002.gguf is a shard of the variant Q4_K_M."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from deployments.model.checkpoint.errors import LoadError

_SHARD = re.compile(r"-(?P<number>\d{5})-of-(?P<count>\d{5})(?=\.gguf$)", re.IGNORECASE)
# Unsloth marks its own mixtures of types with UD.
_VARIANT = re.compile(
    r"(?<![A-Z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})+|B?FP?16|FP?32|MXFP4(?:_MOE)?|NVFP4)"
    r"(?![A-Z0-9])"
)
_SERVED_VARIANT = re.compile(r"(UD-)?(B?F16|F32|Q8_0|Q[45]_[01]|Q[4-68]_K(_[A-Z]+)?)")
# These lie beside a model: its image encoder, its prediction layers, and its importance matrix.
_COMPANION = re.compile(r"mmproj|^mtp-|^imatrix|\.imatrix\.gguf$", re.IGNORECASE)


def split_source(source: str) -> tuple[str, str | None]:
    """Splits org/repo:Q4_K_M into the repository and the variant, which is None if not given."""
    repository, colon, variant = source.rpartition(":")
    if not colon:
        return source, None
    return repository, variant.strip()


def shard_names(name: str) -> list[str]:
    """Returns the names of all the files in the set that this one belongs to, in order."""
    shard = _SHARD.search(name)
    if shard is None:
        return [name]
    before = name[: shard.start("number")]
    after = name[shard.end("number") :]
    return [f"{before}{number:05}{after}" for number in range(1, int(shard["count"]) + 1)] or [name]


def list_variants(names: Collection[str]) -> str:
    """Lists the variants among a repository's files for a message, with the usable ones first."""
    variants = sorted({_variant_of(name) or name for name in _models_among(names)})
    served = ", ".join(variant for variant in variants if _is_served(variant))
    others = ", ".join(variant for variant in variants if not _is_served(variant))
    if others:
        return f"{served or 'none that is supported'} (not supported: {others})"
    return served


def choose_variant(source: str, wanted: str, names: Collection[str]) -> list[str]:
    """Returns the files of a variant, in order. A file's own name can stand for its variant."""
    offered = list_variants(names)
    if not offered:
        raise LoadError(f"{source} has no GGUF files")
    variant = _variant_of(wanted)
    if variant and not _is_served(variant):
        raise LoadError(f"the GGUF variant {variant} is not supported. {source} has {offered}")
    found = _matching(wanted, _models_among(names))
    if not found:
        raise LoadError(f"{source} has no variant {wanted!r}. It has {offered}")
    if len(found) > 1:
        raise LoadError(
            f"{source} has several models as {wanted}: {', '.join(found)}. "
            f"Name one, as in {source}:{found[0]}"
        )
    shards = shard_names(found[0])
    for shard in shards:
        if shard not in names:
            raise LoadError(f"{source} lacks the shard {shard}")
    return shards


def _models_among(names: Collection[str]) -> list[str]:
    """Returns the first file of each model. Of one that is both whole and split, the whole one."""
    first_files = set()
    for name in names:
        if name.lower().endswith(".gguf") and not _is_companion(PurePosixPath(name).name):
            whole = _SHARD.sub("", name)
            first_files.add(whole if whole in names else shard_names(name)[0])
    return sorted(first_files)


def _is_companion(file_name: str) -> bool:
    # Beside a variant, the word says only how the model was quantized.
    is_importance_matrix = "imatrix" in file_name.lower() and _variant_of(file_name) is None
    return is_importance_matrix or _COMPANION.search(file_name) is not None


def _matching(wanted: str, models: list[str]) -> list[str]:
    if wanted.lower().endswith(".gguf"):
        return [name for name in models if name.lower() == wanted.lower()]
    variant = _usual_spelling(wanted.upper())
    exact = [name for name in models if _variant_of(name) == variant]
    return exact or [name for name in models if _variant_of(name) == f"UD-{variant}"]


def _variant_of(name: str) -> str | None:
    """The last variant in a path, which is the file's own unless only its folder names one."""
    found = _VARIANT.findall(name.upper())
    return _usual_spelling(found[-1]) if found else None


def _usual_spelling(variant: str) -> str:
    return re.sub(r"^FP(?=16|32)", "F", variant)


def _is_served(variant: str) -> bool:
    """A file whose name gives no variant may be served. Its header will tell."""
    return not _VARIANT.fullmatch(variant) or _SERVED_VARIANT.fullmatch(variant) is not None
