"""Goes through the checks of `load_model`, in its order, and places no weights.

It leaves out what only the server's hardware can settle, such as whether the model fits.
"""

import torch

from deployments.config import ModelConfig
from deployments.engine.models.errors import UnsupportedModelError
from deployments.kernels.program import Program
from deployments.kernels.sharding.sizes import require_size
from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.reading import read_adapter
from deployments.model.adapters.settings import read_settings
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.preview import Preview
from deployments.model.checkpoint.previewed import check_folder, open_preview
from deployments.model.checkpoint.stored import StoredModel
from deployments.model.checkpoint.weights import check_weights
from deployments.model.generate import building, loading, runners
from deployments.model.generate.parts import explain_rank_errors
from deployments.model.generate.target import Target, refuse_cpu_only_settings, target_for
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.tokens.vocabulary import Vocabulary

_CPU = torch.device("cpu")


class CheckedGenerator:
    """A model that generates text. Making one raises LoadError if a replica would refuse it."""

    def __init__(self, config: ModelConfig, preview: Preview, draft: Preview | None) -> None:
        self._config = config
        self._preview = preview
        self._stored = open_preview(preview)
        tokenizer = self._stored.load_tokenizer()
        processor = loading.load_image_processor(config, self._stored)
        PromptEncoder(tokenizer, Vocabulary(tokenizer), config.chat_template, processor)
        self._stored.generation_config()
        building.wanted_context(config, self._stored.config.get_text_config())
        self._target = _likely_target(config, self._stored)
        self._obstacle = ""
        """Why the model does not run on the fused runner, if it does not."""
        with loading.explain_engine_errors(self._stored.config, _CPU):
            self._program = self._choose_runner(with_images=processor is not None)
        if draft:
            self._check_draft(draft)
        # Of the other runners, only a run can tell whether they take tokens back.
        if config.speculation == "always" and self._program:
            building.require_speculation(not self._program.states, "speculation: always")

    def check_adapter(self, adapter: Preview) -> None:
        program = self._require_fused("an adapter")
        if adapter.pending or self._preview.pending:
            read_settings(adapter.path)
        else:
            base = ServedBase(program, self._config.source or self._config.name)
            read_adapter(adapter.path, base)

    def _choose_runner(self, with_images: bool) -> Program | None:
        """Returns the fused runner's program, or None if the model would run in transformers."""
        if self._config.ranks > 1:
            with explain_rank_errors():
                program = self._describe(self._stored, with_images)
                require_size(program, self._config.ranks)
            return program
        try:
            return self._describe(self._stored, with_images)
        except UnsupportedModelError as reason:
            self._obstacle = str(reason)
        folder = runners.folder_for_transformers(self._stored, self._target, self._obstacle)
        auto_class = runners.auto_class_for(self._stored.config, with_images)
        if not self._preview.pending:
            check_weights(auto_class, folder)
        return None

    def _describe(self, stored: StoredModel, with_images: bool = False) -> Program:
        program = runners.describe_model(stored, with_images)
        runners.verify_model(stored, self._target)
        return program

    def _check_draft(self, preview: Preview) -> None:
        served = self._require_fused("draft_model")
        building.require_speculation(not served.states, "draft_model")
        with building.explain_draft_errors(self._config):
            if not preview.is_gguf:
                check_folder(preview)
            draft = open_preview(preview)
            building.require_no_recurrence(not self._describe(draft).states)
        building.require_same_vocabulary(self._config, draft, self._stored)

    def _require_fused(self, what: str) -> Program:
        if self._program is None:
            raise LoadError(
                f"{what} needs the fused runner, which cannot serve this model, as {self._obstacle}"
            )
        return self._program


def _likely_target(config: ModelConfig, stored: StoredModel) -> Target:
    """Refuses a setting that the device rules out, if the config says which device that is."""
    if config.num_gpus == 0:
        return target_for(config, stored, _CPU)
    if config.num_gpus or config.accelerator_type:
        refuse_cpu_only_settings(config)
    fp8_cache = config.kv_cache_dtype == "fp8"
    return Target(_CPU, quantization=config.quantization, fp8_cache=fp8_cache)
