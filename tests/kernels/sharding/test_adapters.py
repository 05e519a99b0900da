"""Each rank places the same adapter's files on its own part. PEFT is the oracle."""

import pytest

from deployments.engine.sequence import LoadedAdapter, SamplingParams, Sequence
from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.reading import read_adapter
from tests.kernels.sharding.threads import Ranks, on_cpp, on_reference
from tests.model.adapters.test_exactness import every_target
from tests.support import described
from tests.support.adapters import with_adapter
from tests.support.encodings import ENCODINGS, quantized_model
from tests.support.engines import assert_matches, drain, engine_for, random_prompts

SCORED = SamplingParams(max_tokens=1, temperature=0, logprobs=3, score_prompt=True)


def assert_ranks_equal_peft(model, program, folder):
    adapted = with_adapter(model, folder, seed=0, r=3, target_modules=every_target(model))
    (prompt,) = random_prompts([12])
    for size, backend in ((4, on_cpp), (2, on_reference)):
        ranks = Ranks(program, size, backend)
        for runner in ranks.ranks:
            slots = runner.adapter_slots
            slots.reserve_adapter_slots(1)
            slots.load_adapter(0, read_adapter(folder, ServedBase(slots.program, "base")))
        oracles = {
            Sequence(prompt, SCORED): model,
            Sequence(prompt, SCORED, adapter=LoadedAdapter("adapter", 0)): adapted,
        }
        for sequence, outputs in drain(engine_for(ranks), list(oracles)).items():
            assert_matches(oracles[sequence], [(sequence, [each.score for each in outputs])])


@pytest.mark.parametrize(
    "name", ["qwen2", "deepseek_v3", "qwen3_5_moe_text", "nemotron_h, with experts"]
)
def test_an_adapter_of_every_matrix_beside_its_base(name, tmp_path):
    model = described.oracle(name)
    assert_ranks_equal_peft(model, described.program_of(model), tmp_path)


def test_a_base_whose_inputs_are_reordered(tmp_path):
    model, program = quantized_model("llama", [ENCODINGS["int4"]], reordered=True)
    assert_ranks_equal_peft(model, program, tmp_path)
