"""A reply with no text, which a model can write and its client then sends back for good."""

from deployments.contracts.requests import Chat
from tests.support.replies import FakeModel
from tests.support.wire import user

TEMPLATE = "{% for m in messages %}RULE<{{ m.role }}>{{ m.content }}{% endfor %}"
REFUSAL = "{{ raise_exception('A reply needs content') if not m.content }}"
THOUGHT_ONLY = {"role": "assistant", "content": "", "reasoning_content": "Hmm"}


def test_an_empty_reply_is_dropped_only_for_a_template_that_refuses_it():
    chat = Chat([*user("One"), THOUGHT_ONLY, *user("Two")])
    assert FakeModel(TEMPLATE.replace("RULE", REFUSAL)).prompt(chat) == "<user>One<user>Two"
    assert FakeModel(TEMPLATE.replace("RULE", "")).prompt(chat) == "<user>One<assistant><user>Two"
