"""Loads a vision model's processor, which resizes images and writes their placeholder tokens.

Some of transformers' processors import torchvision, for video or for no need at all. Rayloom does
not depend on it, as its builds must match torch's exactly. So those families get a variant here.
"""

from pathlib import Path
from typing import Any

from transformers import AutoProcessor, Idefics3Processor, ProcessorMixin, Qwen3VLProcessor


class _Qwen3ProcessorWithoutVideo(Qwen3VLProcessor):
    @classmethod
    def get_attributes(cls) -> list[str]:
        return ["image_processor", "tokenizer"]


class _PlainPixtralProcessor(ProcessorMixin):
    """Mistral 3's. transformers picks the tokenizer by "PixtralProcessor" in this class's name."""

    image_token = "[IMG]"

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        patch_size: int = 16,
        spatial_merge_size: int = 1,
        chat_template: str | None = None,
    ) -> None:
        ProcessorMixin.__init__(self, image_processor, tokenizer, chat_template=chat_template)
        self.image_token_id = tokenizer.convert_tokens_to_ids(self.image_token)
        self._token_side = patch_size * spatial_merge_size
        # An image is resized to a whole number of tokens, and not only of patches.
        image_processor.patch_size = self._token_side

    def replace_image_token(self, image_inputs: Any, image_idx: int, **options: Any) -> str:
        height, width = image_inputs["image_sizes"][image_idx]
        row = self.image_token * int(width // self._token_side)
        rows = [row] * int(height // self._token_side)
        return "[IMG_BREAK]".join(rows) + "[IMG_END]"


_VARIANTS: dict[str, Any] = {
    "mistral3": _PlainPixtralProcessor,
    "qwen3_5": _Qwen3ProcessorWithoutVideo,
    "qwen3_5_moe": _Qwen3ProcessorWithoutVideo,
    "qwen3_vl": _Qwen3ProcessorWithoutVideo,
    "qwen3_vl_moe": _Qwen3ProcessorWithoutVideo,
    # SmolVLM2 lays out images as the first SmolVLM does, whose family is idefics3.
    "smolvlm": Idefics3Processor,
}


def load_processor(folder: Path, model_type: str) -> Any:
    processor_class = _VARIANTS.get(model_type, AutoProcessor)
    return processor_class.from_pretrained(folder, trust_remote_code=False)
