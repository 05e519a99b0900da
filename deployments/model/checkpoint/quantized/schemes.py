"""Puts each format's settings into the same words, and refuses the variants that are not served.

The settings also say which modules are quantized in which way, through patterns whose rules differ
from tool to tool. Those are not needed: a matrix's own tensors show which of the schemes it has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from deployments.model.checkpoint.errors import LoadError

Settings = dict[str, Any]

GROUP_MULTIPLE = 16
"""The kernels need a group's size to be a multiple of this."""
_INTEGER_BITS = (4, 8)
_UNQUANTIZED_BITS = (16, 32)
_COMPRESSED_FORMATS = (
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "pack-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
)


class UnservedVariantError(LoadError):
    """The checkpoint is quantized in a way that is not served. The argument names that way."""

    def __str__(self) -> str:
        return f"this quantized checkpoint is not supported: it uses {self.args[0]}"


@dataclass(frozen=True)
class Scheme:
    """One way in which a checkpoint's matrices may be quantized."""

    kind: Literal["int", "fp4", "fp8"]
    bits: int
    rows: int | None = 1
    """How many outputs share a scale, or None if all do."""
    group: int | None = None
    """How many inputs share a scale, or None if all do."""
    needs_zero_points: bool = False
    needs_order: bool = False
    """Whether a group's inputs are not neighbours, so that a tensor must say which they are."""

    def __post_init__(self) -> None:
        for size in (self.bits, self.rows, self.group):
            if size is not None and (not isinstance(size, int) or size <= 0):
                raise ValueError(f"{size!r} is not a size")
        if self.kind == "int" and self.bits not in _INTEGER_BITS:
            raise UnservedVariantError(f"{self.bits}-bit integers, and only 4 and 8 bits are read")
        if self.group is not None and self.group % GROUP_MULTIPLE:
            raise UnservedVariantError(
                f"groups of {self.group} weights, which is no multiple of {GROUP_MULTIPLE}"
            )


@dataclass(frozen=True)
class Format:
    """How a checkpoint's quantized matrices are stored."""

    layout: Literal["scaled", "awq", "gptq", "gptq_v2", "mxfp4"]
    """Which tensors make up a matrix. A "scaled" one has a row of codes for each output."""
    schemes: tuple[Scheme, ...]


_FP8_BY_TENSOR = Scheme("fp8", 8, rows=None)
_FP8_BY_CHANNEL = Scheme("fp8", 8)


def _fp8(settings: Settings) -> Format:
    _require("FP8 with the fmt", settings.get("fmt"), "e4m3", "float8_e4m3fn")
    _require("FP8 with the expert_dtype", settings.get("expert_dtype"), "fp8")
    if block := settings.get("weight_block_size"):
        rows, group = block
        return Format("scaled", (Scheme("fp8", 8, rows, group),))
    return Format("scaled", (_FP8_BY_TENSOR, _FP8_BY_CHANNEL))


def _mxfp4(settings: Settings) -> Format:
    return Format("mxfp4", (Scheme("fp4", 4, group=32),))


def _compressed_tensors(settings: Settings) -> Format:
    sparsity = settings.get("sparsity_config") or {}
    _require("sparsity in the format", sparsity.get("format"), "dense")
    if settings.get("moe_sparsity_config"):
        raise UnservedVariantError("sparsity among its experts (moe_sparsity_config)")
    if settings.get("transform_config"):
        raise UnservedVariantError("rotations or other transforms (transform_config)")
    schemes = []
    for name, group in (settings.get("config_groups") or {}).items():
        if not isinstance(group, dict):
            raise UnservedVariantError(f"the preset {name} without its settings")
        if group.get("weights"):
            stored_as = group.get("format") or settings.get("format")
            _require("the compressed-tensors format", stored_as, *_COMPRESSED_FORMATS)
            schemes.append(_compressed_scheme(group["weights"]))
    return Format("scaled", tuple(schemes))


def _compressed_scheme(weights: Settings) -> Scheme:
    strategy = weights.get("strategy")
    _require("the strategy", strategy, "tensor", "channel", "group", "tensor_group", "block")
    rows: int | None = 1
    group = _group(weights.get("group_size"))
    if strategy == "block":
        block = weights["block_structure"]
        rows, group = map(int, block.split("x")) if isinstance(block, str) else block
    elif strategy == "tensor" or (strategy is None and weights.get("group_size") is None):
        rows = None

    bits = weights.get("num_bits", 8)
    is_symmetric = weights.get("symmetric", True)
    _require("weights of the type", weights.get("type"), "int", "float")
    if weights.get("type") != "float":
        needs_order = weights.get("actorder") in (True, "group", "dynamic")
        return Scheme("int", bits, rows, group, not is_symmetric, needs_order)
    if not is_symmetric:
        raise UnservedVariantError("floats with zero points")
    if bits not in (4, 8):
        raise UnservedVariantError(f"{bits}-bit floats")
    return Scheme("fp4" if bits == 4 else "fp8", bits, rows, group)


def _awq(settings: Settings) -> Format:
    _require("the AWQ version", settings.get("version") or settings.get("format"), "gemm")
    if settings.get("backend") == "llm-awq":
        raise UnservedVariantError("the AWQ layout of llm-awq")
    # AutoAWQ's own settings file has other names for these two.
    bits = settings.get("bits", settings.get("w_bit", 4))
    group = settings.get("group_size", settings.get("q_group_size", 128))
    return _only_four_bits(_integer_schemes(settings | {"bits": bits, "group_size": group}))


def _only_four_bits(schemes: tuple[Scheme, ...]) -> Format:
    for scheme in schemes:
        if scheme.bits != 4:
            raise UnservedVariantError(f"AWQ with {scheme.bits} bits")
    return Format("awq", schemes)


def _gptq(settings: Settings) -> Format:
    version = settings.get("checkpoint_format") or settings.get("format")
    if settings.get("is_marlin_format"):
        version = "marlin"
    _require("the GPTQ format", version, "gptq", "gptq_v2")
    _require("GPTQ with the pack_dtype", settings.get("pack_dtype"), "int32")
    for extra in ("rotation", "adapter"):
        if settings.get(extra):
            raise UnservedVariantError(f"GPTQ with the setting {extra!r}")
    is_second_version = str(version).lower() == "gptq_v2"
    return Format("gptq_v2" if is_second_version else "gptq", _integer_schemes(settings))


def _auto_round(settings: Settings) -> Format:
    for section in _quantized_sections(settings):
        _require("auto-round with the data_type", section.get("data_type"), "int")
    if settings.get("rotation_config") or settings.get("hadamard_config"):
        raise UnservedVariantError("auto-round with rotations")
    # Early releases named the packing under "backend".
    packing = settings.get("packing_format") or settings.get("backend", "auto")
    schemes = _integer_schemes(settings)
    match packing.removeprefix("auto_round:"):
        case "auto_awq" | "awq":
            return _only_four_bits(schemes)
        case "auto_gptq" | "gptq" | "auto":
            return Format("gptq", schemes)
        case "auto_round" | "gptqmodel":
            return Format("gptq_v2", schemes)
    raise UnservedVariantError(f"auto-round with the packing_format {packing!r}")


def _integer_schemes(settings: Settings) -> tuple[Scheme, ...]:
    schemes = []
    for section in _quantized_sections(settings):
        group = _group(section.get("group_size"))
        needs_order = bool(section.get("desc_act"))
        schemes.append(Scheme("int", section["bits"], group=group, needs_order=needs_order))
    return tuple(dict.fromkeys(schemes))


def _quantized_sections(settings: Settings) -> list[Settings]:
    """The main settings, and those that GPTQModel and auto-round give to single modules."""
    overrides = (settings.get("dynamic") or {}) | (settings.get("extra_config") or {})
    sections = [settings, *(settings | override for override in overrides.values() if override)]
    return [section for section in sections if section["bits"] not in _UNQUANTIZED_BITS]


def _modelopt(settings: Settings) -> Format:
    # hf_quant_config.json nests what config.json holds directly.
    settings = settings.get("quantization", {}) | settings
    sections = [settings]
    if settings["quant_algo"] == "MIXED_PRECISION":
        sections = list(settings["quantized_layers"].values())
    # There is no algorithm if only the KV cache is quantized.
    schemes = [_modelopt_scheme(section) for section in sections if section["quant_algo"]]
    return Format("scaled", tuple(dict.fromkeys(schemes)))


def _modelopt_scheme(section: Settings) -> Scheme:
    group = section.get("group_size")
    match section["quant_algo"].upper():
        case "FP8":
            return _FP8_BY_TENSOR
        case "FP8_PER_CHANNEL_PER_TOKEN":
            return _FP8_BY_CHANNEL
        case "FP8_PB_WO":
            return Scheme("fp8", 8, rows=group or 128, group=group or 128)
        case "MXFP8":
            return Scheme("fp8", 8, group=32)
        case "NVFP4" | "W4A16_NVFP4":
            return Scheme("fp4", 4, group=group or 16)
    raise UnservedVariantError(f"the ModelOpt algorithm {section['quant_algo']!r}")


def _group(group_size: int | None) -> int | None:
    return None if group_size == -1 else group_size


def _require(what: str, value: Any, *served: str) -> None:
    """A setting that is left out has a value that is served."""
    if value is not None and str(value).lower() not in served:
        raise UnservedVariantError(f"{what} {value!r}")


FORMATS: dict[str, Callable[[Settings], Format]] = {
    "auto-round": _auto_round,
    "awq": _awq,
    # Some who publish a checkpoint name vLLM's kernel for it. Other settings give the layout.
    "awq_marlin": _awq,
    "gptq_marlin": _gptq,
    "compressed-tensors": _compressed_tensors,
    "fbgemm_fp8": _fp8,
    "fp8": _fp8,
    "gptq": _gptq,
    "intel/auto-round": _auto_round,
    "modelopt": _modelopt,
    "modelopt_fp4": _modelopt,
    "modelopt_fp8": _modelopt,
    "modelopt_mixed": _modelopt,
    "mxfp4": _mxfp4,
}
"""By `quant_method`."""
