"""The C++ structs, field for field."""

from ctypes import POINTER, Structure, c_double, c_float, c_int32, c_void_p


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = _fields(c_void_p, "weights bias") + _fields(c_int32, "panels inputs type")


class Layer(Structure):
    _fields_ = (
        _fields(Matrix, "qkv output gate_up down")
        + _fields(c_void_p, "attention_norm mlp_norm query_norm key_norm")
        + _fields(c_int32, "window rotary")
    )


class Model(Structure):
    _fields_ = (
        _fields(Matrix, "embedding head")
        + _fields(POINTER(Layer), "layers")
        + _fields(c_void_p, "final_norm rotary_frequencies cache")
        + _fields(c_int32, "cache_blocks layer_count hidden intermediate heads kv_heads head_dim")
        + _fields(c_float, "norm_epsilon attention_scale rotary_scale")
    )


class Batch(Structure):
    _fields_ = _fields(
        c_void_p, "tokens positions row_starts block_starts blocks logit_rows logits"
    ) + _fields(c_int32, "rows sequences logit_count")


class Draw(Structure):
    _fields_ = (
        _fields(c_double, "uniform")
        + _fields(c_float, "temperature top_p min_p")
        + _fields(c_int32, "top_k row")
    )
