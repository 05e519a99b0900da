"""Goes through the checks of `load_speech_model`, in its order, and places no weights."""

from transformers import AutoModelForSpeechSeq2Seq

from deployments.config import ModelConfig
from deployments.contracts.adapters import ONLY_GENERATORS_TAKE_ADAPTERS
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.preview import Preview
from deployments.model.checkpoint.tokenizer import read_tokenizer
from deployments.model.checkpoint.weights import check_weights, empty_model
from deployments.model.embed.loading import refuse_generation_settings
from deployments.model.speech.loading import read_speech_tokens
from deployments.model.tokens.vocabulary import Vocabulary


class CheckedSpeechModel:
    """A Whisper model. Making one raises LoadError if a replica would."""

    def __init__(self, config: ModelConfig, preview: Preview) -> None:
        refuse_generation_settings(config)
        tokenizer = read_tokenizer(preview.path)
        read_speech_tokens(preview.path, tokenizer)
        if preview.pending:
            empty_model(AutoModelForSpeechSeq2Seq, preview.path, attention=None)
        else:
            check_weights(AutoModelForSpeechSeq2Seq, preview.path, attention=None)
        Vocabulary(tokenizer)

    def check_adapter(self, adapter: Preview) -> None:
        raise LoadError(ONLY_GENERATORS_TAKE_ADAPTERS.message)
