"""Offers a model whose weights are still on the Hub as a `StoredModel`, to be checked.

Its program has the sizes that its config states, and zeros in place of the weights.
"""

from deployments.kernels.program import Program
from deployments.model.checkpoint.described import describe_config
from deployments.model.checkpoint.files import require_weight_files
from deployments.model.checkpoint.gguf.config import ROPE_FACTORS
from deployments.model.checkpoint.gguf.header import read_previewed_header
from deployments.model.checkpoint.gguf.model import GgufModel
from deployments.model.checkpoint.preview import Preview
from deployments.model.checkpoint.quantized.variants import refuse_unserved_variant
from deployments.model.checkpoint.stored import FolderModel, StoredModel, open_model


class _FolderWithoutWeights(FolderModel):
    def describe(self) -> Program:
        return describe_config(self.config)


class _GgufWithoutWeights(GgufModel):
    def describe(self) -> Program:
        return describe_config(self.config)


def check_folder(preview: Preview) -> None:
    """Raises LoadError if a folder lacks weights, or has them in a form that is not served."""
    require_weight_files(preview.path, preview.pending)
    refuse_unserved_variant(preview.path)


def open_preview(preview: Preview) -> StoredModel:
    """Like `open_model`, which it uses if all the files are on this node."""
    if not preview.pending:
        return open_model(preview.path)
    if not preview.is_gguf:
        return _FolderWithoutWeights(preview.path)
    header = read_previewed_header(preview)
    # The config would read this tensor's values. They change no size and no limit.
    header.tensors.pop(ROPE_FACTORS, None)
    return _GgufWithoutWeights(preview.path, header)
