"""What one choice of a /generate request has produced, in SGLang's form."""

from typing import Any

from deployments.contracts.events import Candidate, Delta, TokenLogprobs
from deployments.contracts.failures import HALTED, Failure
from deployments.ingress.api.common.logprobs import lazy_top_logprobs, logprob_of, token_text
from deployments.ingress.api.sglang.body import BatchItem
from deployments.ingress.api.sglang.errors import sglang_error
from deployments.ingress.http.json_pieces import LazyArray


class ChoiceOutput:
    """Collects one choice's deltas, and reports either all of them or those not yet reported."""

    def __init__(self, item: BatchItem, choice: int, position: int, with_token_text: bool) -> None:
        """`choice` counts within the item, and `position` among all the request's choices."""
        self.id = f"{item.rid}_{choice}" if item.request.n > 1 else item.rid
        self.position = position
        self.prompt_tokens = 0
        self.failure: Failure | None = None
        self._options = item.options
        self._with_token_text = with_token_text
        self._total = Delta(choice)
        self._unreported = Delta(choice)
        self._prompt_logprobs: list[TokenLogprobs] = []
        self._has_reported = False

    @property
    def ended(self) -> bool:
        return bool(self.failure or self._total.finish_reason)

    @property
    def error(self) -> Failure | None:
        """The failure, unless the client aborted the choice, which SGLang treats as an ending."""
        return None if self.failure == HALTED else self.failure

    def add(self, delta: Delta) -> None:
        # A delta has a logprob for each of its tokens. Any that come before are the prompt's.
        prompt_count = len(delta.logprobs) - len(delta.token_ids)
        if prompt_count > 0:
            self._prompt_logprobs = delta.logprobs[:prompt_count]
            delta.logprobs = delta.logprobs[prompt_count:]
        self._total.extend(delta)
        self._unreported.extend(delta)

    def report(self, incremental: bool = False) -> dict[str, Any]:
        """The choice's reply object. If `incremental`, it leaves out what earlier reports held."""
        if self.error:
            return sglang_error(self.error)
        shown = self._unreported if incremental else self._total
        meta_info = {
            "id": self.id,
            "finish_reason": self._finish_reason(),
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": len(self._total.token_ids),
            "cached_tokens": self._total.cached_tokens,
        }
        if self._options.return_logprob:
            prompt_logprobs = []
            if not (incremental and self._has_reported):
                prompt_logprobs = self._prompt_logprobs[self._options.logprob_start_len :]
            meta_info |= self._logprob_fields("input", prompt_logprobs)
            meta_info |= self._logprob_fields("output", shown.logprobs.copy())
        self._unreported = Delta(self._total.index)
        self._has_reported = True
        # The lists are copied, because more deltas may arrive while the report is being written.
        output_ids = LazyArray(shown.token_ids.copy())
        return {"text": shown.text, "output_ids": output_ids, "meta_info": meta_info}

    def _finish_reason(self) -> dict[str, Any] | None:
        if self.failure:
            return {"type": "abort", "message": self.failure.message}
        if self._total.finish_reason is None:
            return None
        if self._total.finish_reason == "length":
            return {"type": "length", "length": len(self._total.token_ids)}
        return {"type": "stop", "matched": self._total.stopped_by}

    def _logprob_fields(self, side: str, tokens: list[TokenLogprobs]) -> dict[str, Any]:
        """`side` is input, for the prompt's tokens, or output."""
        fields: dict[str, Any] = {}
        fields[f"{side}_token_logprobs"] = LazyArray(
            tokens, lambda token: self._entry(token.chosen), scalars_per_element=3
        )
        if self._options.top_logprobs_num:
            fields[f"{side}_top_logprobs"] = lazy_top_logprobs(tokens, self._top_entries)
        return fields

    def _top_entries(self, token: TokenLogprobs) -> list[list[Any]] | None:
        if not token.alternatives:  # Nothing predicts a prompt's first token.
            return None
        return [self._entry(candidate) for candidate in token.top]

    def _entry(self, candidate: Candidate) -> list[Any]:
        text = token_text(candidate.piece) if self._with_token_text else None
        return [logprob_of(candidate), candidate.token_id, text]
