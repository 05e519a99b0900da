"""The structs of the headers in src/, field for field."""

from ctypes import CFUNCTYPE, Structure, c_bool, c_double, c_float, c_int32, c_int64, c_void_p


def _fields(**names_by_type: str) -> list[tuple[str, type]]:
    """Each keyword names a type, and its value lists the fields of that type, in order."""
    types: dict[str, type] = {
        "pointers": c_void_p,
        "ints": c_int32,
        "longs": c_int64,
        "floats": c_float,
        "doubles": c_double,
    }
    fields = []
    for kind, names in names_by_type.items():
        fields += _structs(types[kind], names)
    return fields


def _structs(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = _fields(
        pointers="weights bias", ints="panels inputs outputs type group scale_size has_offsets"
    ) + _fields(pointers="input_order")


WEIGHT_TYPES = (
    *("bfloat16", "float16", "float32", "bfloat16 pairs"),
    *("int4", "int5", "int6", "int8", "fp4", "fp8"),
)


class QuantizedPanels(Structure):
    _fields_ = _fields(pointers="codes scales offsets", ints="first_panel panels")


class Columns(Structure):
    _fields_ = _fields(ints="start width")


class Activation(Structure):
    _fields_ = _fields(ints="kind", floats="alpha limit")


ACTIVATION_KINDS = ("identity", "silu", "gelu_tanh", "relu2", "sigmoid", "clamped_silu")


class Norm(Structure):
    _fields_ = _fields(pointers="weight", floats="epsilon")


class KeyValueCache(Structure):
    _fields_ = _fields(pointers="data", ints="heads key_dim value_dim window latent")


class State(Structure):
    _fields_ = _fields(pointers="data", longs="floats")


class Embed(Structure):
    _fields_ = (
        _structs(Matrix, "table")
        + _structs(Columns, "output")
        + _fields(floats="scale", ints="takes_images site first_token")
    )


class Normalise(Structure):
    _fields_ = _structs(Norm, "norm") + _structs(Columns, "source output") + _fields(ints="group")


class Add(Structure):
    _fields_ = _structs(Columns, "first second output") + _fields(floats="scale")


class Activate(Structure):
    _fields_ = _structs(Activation, "activation") + _structs(Columns, "gate up output")


class Join(Structure):
    _fields_ = _structs(Columns, "first second output") + _fields(ints="heads")


class Rotations(Structure):
    _fields_ = (
        _fields(pointers="frequencies axes") + _structs(Columns, "output") + _fields(floats="scale")
    )


class PrepareHeads(Structure):
    _fields_ = (
        _fields(pointers="cache")
        + _structs(Norm, "query_norm key_norm value_norm")
        + _structs(Columns, "queries keys values rotations output")
        + _fields(floats="query_growth", ints="growth_period")
    )


class Project(Structure):
    _fields_ = (
        _structs(Matrix, "matrix")
        + _structs(Activation, "activation")
        + _structs(Columns, "source output")
        + _fields(ints="gated site")
    )


class ProjectHeads(Structure):
    _fields_ = (
        _fields(pointers="matrices") + _structs(Columns, "source output") + _fields(ints="heads")
    )


class Attend(Structure):
    _fields_ = (
        _fields(pointers="cache sinks")
        + _structs(Columns, "queries output")
        + _fields(floats="scale")
    )


class Routing(Structure):
    _fields_ = _fields(pointers="bias scales", ints="sigmoid top_k normalise groups top_groups")


class MixExperts(Structure):
    _fields_ = (
        _fields(pointers="ups downs")
        + _structs(Routing, "routing")
        + _structs(Activation, "activation")
        + _structs(Columns, "source router_logits output")
        + _fields(ints="gated")
    )


class Convolve(Structure):
    _fields_ = (
        _fields(pointers="state taps bias")
        + _structs(Columns, "source output")
        + _fields(ints="tap_count silu")
    )


class Scan(Structure):
    _fields_ = (
        _fields(pointers="state step_bias rates skip")
        + _structs(Columns, "queries keys values steps strengths output")
        + _fields(ints="key_heads", floats="shortest_step longest_step")
    )


ExchangeCall = CFUNCTYPE(c_bool, c_void_p, c_int32)


class Exchange(Structure):
    _fields_ = _structs(ExchangeCall, "call") + _structs(Columns, "source output")


class KeepLogitRows(Structure):
    _fields_ = _fields(pointers="live", ints="count")


class Logits(Structure):
    _fields_ = (
        _structs(Matrix, "head")
        + _structs(Columns, "source")
        + _fields(floats="softcap", ints="site")
    )


OPERATION_KINDS: tuple[type[Structure], ...] = (
    *(Embed, Normalise, Add, Activate, Join, Rotations, PrepareHeads),
    *(Project, ProjectHeads, Attend, MixExperts, Convolve, Scan, Exchange, KeepLogitRows, Logits),
)


class Operation(Structure):
    _fields_ = _fields(pointers="details", ints="kind")


class Program(Structure):
    _fields_ = _fields(pointers="operations", ints="count columns")


class ThinMatrix(Structure):
    _fields_ = _fields(pointers="weights", ints="first_input inputs first_output outputs type")


class Update(Structure):
    _fields_ = _structs(ThinMatrix, "down") + _fields(pointers="scales ups", ints="up_count")


class Batch(Structure):
    _fields_ = _fields(
        pointers="chunks tokens positions last_visible rotary_positions snapshot_slots "
        "blocks logit_rows image_rows image_features logits",
        ints="rows chunk_count logit_count image_row_count",
    ) + _fields(pointers="adapters")


class LayerNorm(Structure):
    _fields_ = _fields(pointers="weight bias", floats="epsilon")


class BertLayer(Structure):
    _fields_ = (
        *_structs(Matrix, "queries_keys_values attention_output up down"),
        *_structs(LayerNorm, "attention_norm output_norm"),
    )


class BertBatch(Structure):
    _fields_ = _fields(
        pointers="layers row_starts states", ints="layer_count heads input_count padded_length"
    )


class Sampling(Structure):
    _fields_ = _fields(
        pointers="logits draws masks settings entries sizes tokens",
        longs="stride",
        ints="vocabulary count",
    )
