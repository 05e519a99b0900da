"""What one choice of a /generate request has produced, in SGLang's form."""

from typing import Any

from deployments.contracts.events import Candidate, Delta, TokenLogprobs
from deployments.contracts.failures import HALTED, Failure
from deployments.ingress.api.openai.replies import logprob_of, token_text
from deployments.ingress.api.sglang.body import Item


def sglang_error(failure: Failure) -> dict[str, Any]:
    return {"error": {"code": failure.status, "message": failure.message, "param": failure.param}}


class Output:
    def __init__(self, item: Item, choice: int, with_token_text: bool) -> None:
        self.id = f"{item.rid}_{choice}" if item.request.n > 1 else item.rid
        self.prompt_tokens = 0
        self.failure: Failure | None = None
        self._options = item.options
        self._with_token_text = with_token_text
        self._whole, self._unsent = Delta(choice), Delta(choice)
        self._prompt_logprobs: list[TokenLogprobs] = []
        self._prompt_sent = False

    @property
    def ended(self) -> bool:
        return bool(self.failure or self._whole.finish_reason)

    def add(self, delta: Delta) -> None:
        if (of_prompt := len(delta.logprobs) - len(delta.token_ids)) > 0:
            self._prompt_logprobs, delta.logprobs = (
                delta.logprobs[:of_prompt],
                delta.logprobs[of_prompt:],
            )
        self._whole.extend(delta)
        self._unsent.extend(delta)

    def describe(self, incremental: bool = False) -> dict[str, Any]:
        if self.failure and self.failure != HALTED:
            return sglang_error(self.failure)
        whole, shown = self._whole, self._unsent if incremental else self._whole
        meta = {
            "id": self.id,
            "finish_reason": self._finish_reason(),
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": len(whole.token_ids),
            "cached_tokens": whole.cached_tokens,
        }
        if self._options.return_logprob:
            prompt = (
                []
                if incremental and self._prompt_sent
                else self._prompt_logprobs[self._options.logprob_start_len :]
            )
            meta |= self._logprobs("input", prompt) | self._logprobs("output", shown.logprobs)
        self._unsent, self._prompt_sent = Delta(whole.index), True
        return {"text": shown.text, "output_ids": shown.token_ids, "meta_info": meta}

    def _finish_reason(self) -> dict[str, Any] | None:
        whole = self._whole
        if self.failure:
            return {"type": "abort", "message": self.failure.message}
        if whole.finish_reason == "length":
            return {"type": "length", "length": len(whole.token_ids)}
        return {"type": "stop", "matched": whole.stopped_by} if whole.finish_reason else None

    def _logprobs(self, side: str, tokens: list[TokenLogprobs]) -> dict[str, Any]:
        def entry(candidate: Candidate) -> list[Any]:
            return [
                logprob_of(candidate),
                candidate.token_id,
                token_text(candidate.piece) if self._with_token_text else None,
            ]

        described: dict[str, Any] = {
            f"{side}_token_logprobs": [entry(token.chosen) for token in tokens]
        }
        if self._options.top_logprobs_num:
            described[f"{side}_top_logprobs"] = [
                list(map(entry, token.top)) or None for token in tokens
            ]
        return described
