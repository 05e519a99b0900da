"""Makes Triton's interpreter work out each fact about a type once, and not at every operation.

Triton's own code still gives the first answer to each question, or raises its error. No function
here computes with a tensor's values. A type's name spells out its elements and its shape.
"""


def remember_types(monkeypatch):
    """Lasts until `monkeypatch` is undone."""
    from triton.language import core, semantic
    from triton.runtime import interpreter

    _remember_block_types(monkeypatch, core)
    _remember_tensor_fields(monkeypatch, core)
    _remember_broadcasts(monkeypatch, semantic.TritonSemantic)
    _remember_operand_types(monkeypatch, semantic.TritonSemantic, core.tensor)
    numpy_type = _by_type_name(interpreter._get_np_dtype)
    monkeypatch.setattr(interpreter, "_get_np_dtype", numpy_type)


def _by_type_name(function):
    answers = {}

    def remembered(triton_type):
        if triton_type.name not in answers:
            answers[triton_type.name] = function(triton_type)
        return answers[triton_type.name]

    return remembered


def _remember_block_types(monkeypatch, core):
    initialise = core.block_type.__init__
    fields = {}

    def initialise_from_memory(self, element_ty, shape):
        key = (element_ty.name, type(shape), *[getattr(size, "value", size) for size in shape])
        if key not in fields:
            initialise(self, element_ty, shape)
            fields[key] = vars(self)
        self.__dict__ = fields[key]

    monkeypatch.setattr(core.block_type, "__init__", initialise_from_memory)


def _remember_tensor_fields(monkeypatch, core):
    """All of a tensor's fields but its handle follow from its type."""
    initialise = core.tensor.__init__
    fields = {}

    def initialise_from_memory(self, handle, type):
        if type.name not in fields:
            initialise(self, None, type)
            fields[type.name] = dict(vars(self))
        self.__dict__ = fields[type.name] | {"handle": handle}

    monkeypatch.setattr(core.tensor, "__init__", initialise_from_memory)


def _remember_broadcasts(monkeypatch, semantic):
    """Remembers the types to which each pair of operands is broadcast."""
    broadcast = semantic.broadcast_impl_value
    common_types = {}

    def widened(self, value, wanted):
        if value.type.name == wanted.name:
            return value
        if value.type.is_block():
            handle = self.builder.create_broadcast(value.handle, wanted.shape.values)
        else:
            handle = self.builder.create_splat(wanted, value.handle)
        return self.tensor(handle, wanted)

    def broadcast_from_memory(self, left, right):
        key = (left.type.name, right.type.name)
        if key not in common_types:
            common_types[key] = [each.type for each in broadcast(self, left, right)]
        left_type, right_type = common_types[key]
        return widened(self, left, left_type), widened(self, right, right_type)

    monkeypatch.setattr(semantic, "broadcast_impl_value", broadcast_from_memory)


def _remember_operand_types(monkeypatch, semantic, tensor):
    """Remembers the types to which a binary operation converts its operands.

    An operand gets its wider type, but keeps its narrow array, which NumPy's operation broadcasts.
    """
    convert = semantic.binary_op_type_checking_impl
    first_answers = {}

    def identity(operand):
        return operand.type.name if isinstance(operand, tensor) else (type(operand), operand)

    def converted(self, operand, first_answer):
        if not isinstance(operand, tensor):
            return first_answer
        wanted = first_answer.type
        if operand.type.name == wanted.name:
            return operand
        if operand.dtype.name != wanted.scalar.name:
            operand = self.cast(operand, wanted.scalar)
        return tensor(operand.handle, wanted)

    def convert_from_memory(self, left, right, *flags, **named_flags):
        key = (identity(left), identity(right), flags, *named_flags.items())
        answers = first_answers.get(key)
        if answers is None:
            answers = first_answers[key] = convert(self, left, right, *flags, **named_flags)
        return converted(self, left, answers[0]), converted(self, right, answers[1])

    monkeypatch.setattr(semantic, "binary_op_type_checking_impl", convert_from_memory)
