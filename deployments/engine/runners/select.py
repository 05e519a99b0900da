"""Picks the runner for a model that has no description of ours, and so runs in transformers."""

import contextlib
import logging
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from deployments.engine.models.errors import MismatchError, UnsupportedModelError
from deployments.engine.runners.base import Runner
from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.configs import require_attention_only
from deployments.engine.runners.packed import PackedRunner
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.runners.window_check import WindowCheck
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cuda.sampling_check import checked_sampling
from deployments.kernels.draws import SampleTokens
from deployments.kernels.mapped import MappedFiles
from deployments.kernels.reference import sampling

logger = logging.getLogger(__name__)


def transformers_runner(
    model: Any, library: CpuKernels | None = None, use_triton: bool = False, paged: bool = True
) -> Runner:
    """Takes over `model`, which must be on its device and use eager attention.

    The C++ `library` is used only to draw tokens. With `paged` false, as for a model that takes
    images, only the plain runner is tried.
    """
    sample_tokens = library.sample_tokens if library else sampling.sample_tokens
    runner = _fastest_runner(model, sample_tokens, use_triton, paged)
    if use_triton:
        runner.sample_tokens, reasons = checked_sampling(runner.vocab_size, runner.device)
        runner.fallbacks += reasons
    return runner


def _fastest_runner(
    model: Any, sample_tokens: SampleTokens, use_triton: bool, paged: bool
) -> Runner:
    if model.device.type == "cpu" and not use_triton:
        _widen(model)
    oracle = PlainForward(model)
    fallbacks: list[str] = []
    if paged:
        with _trying_packed(fallbacks):
            require_attention_only(model.config.get_text_config())
            window_check = WindowCheck(model)
            packed = PackedRunner(model, sample_tokens, use_triton)
            oracle.verify(packed)
            window_check.verify(packed)
            return packed
    plain = _plain_runner(model, sample_tokens, oracle)
    plain.fallbacks += fallbacks
    return plain


def _widen(model: Any) -> None:
    """torch's 16-bit matrix products are slow on most CPUs."""
    floats = [each for each in model.parameters() if each.is_floating_point()]
    narrow = [each for each in floats if each.dtype != torch.float32]
    if narrow:
        sources = MappedFiles(narrow)
        for parameter in narrow:
            parameter.data = parameter.data.float()
            sources.forget()
    model.float()


def _plain_runner(model: Any, sample_tokens: SampleTokens, oracle: PlainForward) -> Runner:
    """Tries each way of calling the model, fastest first, until one gives the right logits."""
    # torch's fused attention never holds a whole score matrix, but it cannot cap scores.
    caps_scores = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    attentions = ["eager"]
    if getattr(model, "_supports_sdpa", False) and not caps_scores:
        attentions.insert(0, "sdpa")
    for attention, chunks, positions in product(attentions, (True, False), (False, True)):
        try:
            if model.config._attn_implementation != attention:
                model.set_attn_implementation(attention)
            runner = PlainRunner(model, sample_tokens, chunks, positions)
            oracle.verify(runner)
            return runner
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            reason = error
    raise UnsupportedModelError(f"it cannot be run a step at a time: {reason}") from reason


@contextlib.contextmanager
def _trying_packed(fallbacks: list[str]) -> Iterator[None]:
    """Logs why the packed runner failed, and notes it as a fallback if that was a surprise."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as reason:  # A model's code can raise anything at inputs that are new to it.
        if isinstance(reason, UnsupportedModelError) and not isinstance(reason, MismatchError):
            logger.info("Not using the packed runner: %s", reason)
        else:
            logger.warning("Not using the packed runner: %s", reason)
            fallbacks.append(f"packed runner: {reason}")
