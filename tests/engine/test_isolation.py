"""What goes wrong for one sequence must not reach the others."""

import pytest

from deployments.engine.runners.select import transformers_runner
from deployments.engine.sequence import SamplingParams, Sequence
from tests.support import models
from tests.support.engines import drain, engine_for, run
from tests.support.runners import on_cpp

GREEDY = SamplingParams(max_tokens=8, temperature=0)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_forward_that_fails_on_the_plain_runner_fails_only_its_own_sequence(overlap):
    model = models.tiny("bloom")
    engine = engine_for(transformers_runner(model), 16, 4, 64, overlap)
    ((alone, _),) = run(engine, [[5, 6]], max_tokens=8, temperature=0)
    cursed_token = min(set(range(3, 200)) - set(alone.tokens))

    def refuse_cursed_token(module, arguments):
        if cursed_token in arguments[0]:
            raise MemoryError("no room")

    model.get_input_embeddings().register_forward_pre_hook(refuse_cursed_token)
    bad = Sequence([7], SamplingParams(max_tokens=8, logit_bias={cursed_token: 100}))
    good = Sequence([5, 6], GREEDY)
    outputs = drain(engine, [bad, good])
    assert good.tokens == alone.tokens
    assert [output.error for output in outputs[bad]] == [None, "MemoryError: no room"]


def test_a_token_that_the_model_lacks_is_refused_before_it_can_fail_a_step():
    engine = engine_for(on_cpp(models.tiny("llama")), 16, 4, 64)
    with pytest.raises(ValueError, match=r"token 211.* 211 tokens"):
        engine.scheduler.add(Sequence([5, 211], GREEDY))
    assert engine.idle
