"""Goes through the checks of `load_encoder`, in its order, and places no weights."""

import torch

from deployments.config import ModelConfig
from deployments.contracts.adapters import ONLY_GENERATORS_TAKE_ADAPTERS
from deployments.contracts.requests import Task
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import read_json
from deployments.model.checkpoint.preview import Preview
from deployments.model.checkpoint.tokenizer import read_tokenizer
from deployments.model.checkpoint.weights import check_weights, empty_model
from deployments.model.embed import loading
from deployments.model.embed.heads import EmbeddingHead
from deployments.model.tokens.vocabulary import Vocabulary


class CheckedEncoder:
    """An embedding model or a reranker. Making one raises LoadError if a replica would."""

    def __init__(self, config: ModelConfig, preview: Preview, task: Task) -> None:
        loading.refuse_generation_settings(config)
        folder = preview.path
        library_settings = read_json(folder / "config_sentence_transformers.json")
        input_settings = read_json(folder / "sentence_bert_config.json")
        tokenizer = read_tokenizer(folder)
        auto_class, optional = loading.transformer_for(task)
        model = empty_model(auto_class, folder, attention=None)
        if not preview.pending:
            check_weights(auto_class, folder, attention=None, optional=optional)

        # A head reads the weights of its Dense modules, which lie in folders of their own.
        lacks_head_weights = any(path.parent != folder for path in preview.pending)
        if task == "rerank":
            loading.score_activation(model.config, library_settings)
            loading.default_prompt(library_settings, head=None)
        elif not lacks_head_weights:
            loading.default_prompt(library_settings, EmbeddingHead(folder, torch.device("cpu")))
        loading.context_length(config, model, tokenizer, input_settings)
        Vocabulary(tokenizer)

    def check_adapter(self, adapter: Preview) -> None:
        raise LoadError(ONLY_GENERATORS_TAKE_ADAPTERS.message)
