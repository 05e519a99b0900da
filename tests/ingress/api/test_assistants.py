"""Assistants: a run that calls a tool, takes its output and answers in the thread."""

from dataclasses import replace

import openai
import pytest

from tests.ingress.api.scripts import GREETING, THOUGHT_AND_CALL, TOO_LONG, WEATHER
from tests.support.ingress import ACCEPTED, running_ingress
from tests.support.wire import user

pytestmark = pytest.mark.anyio


async def start_conversation(ingress):
    """Returns the SDK's threads API, a new thread, and the arguments that start a run on it."""
    client = openai.AsyncOpenAI(
        base_url="http://ingress/v1", api_key="user", http_client=ingress.http, max_retries=0
    )
    assistant = await client.beta.assistants.create(
        model="m", instructions="Be brief.", tools=[{"type": "function", "function": WEATHER}]
    )
    thread = await client.beta.threads.create(messages=user("Hi"))
    return client.beta.threads, thread, {"thread_id": thread.id, "assistant_id": assistant.id}


async def test_a_run_waits_for_a_tool_and_then_answers(answer_from_store):
    answer = [replace(ACCEPTED, id="1" * 32), *GREETING[1:]]
    async with running_ingress(THOUGHT_AND_CALL, answer) as ingress:
        ingress.control.answer = answer_from_store
        threads, thread, new_run = await start_conversation(ingress)
        *_, waiting = [event async for event in await threads.runs.create(**new_run, stream=True)]
        assert waiting.event == "thread.run.requires_action"
        (call,) = waiting.data.required_action.submit_tool_outputs.tool_calls
        assert (call.function.name, call.function.arguments) == ("weather", '{"city":"Oslo"}')

        outputs = [{"tool_call_id": call.id, "output": "Rain"}]
        events = await threads.runs.submit_tool_outputs(
            waiting.data.id, thread_id=thread.id, tool_outputs=outputs, stream=True
        )
        *_, ended = [event async for event in events]
        messages = await threads.messages.list(thread.id, order="asc")

    assert ended.event == "thread.run.completed"
    assert ended.data.usage.completion_tokens == 5
    assert [message.content[0].text.value for message in messages.data] == ["Hi", "Hello"]
    history = ingress.model.requests[1].prompts[0].messages
    assert [message["role"] for message in history] == ["system", "user", "assistant", "tool"]
    assert (history[0]["content"], history[-1]["content"]) == ("Be brief.", "Rain")


async def test_a_refused_run_is_not_stored(answer_from_store):
    async with running_ingress(TOO_LONG) as ingress:
        ingress.control.answer = answer_from_store
        threads, thread, new_run = await start_conversation(ingress)
        with pytest.raises(openai.BadRequestError, match="Too many tokens"):
            await threads.runs.create(**new_run)
        assert (await threads.runs.list(thread.id)).data == []
