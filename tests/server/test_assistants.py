"""The Assistants API, through the SDK."""

import json

import openai
import pytest
from openai.types.beta import Assistant, AssistantStreamEvent, Thread
from openai.types.beta.threads import Message, Run
from openai.types.beta.threads.runs import RunStep
from pydantic import TypeAdapter

from tests.server.test_agents import TOOLS
from tests.support import agent, models
from tests.support.cases import ENDLESS_FORMAT
from tests.support.server import eventually
from tests.support.wire import user

EVENT = TypeAdapter(AssistantStreamEvent)


@pytest.fixture
def beta(server):
    return server.client.beta


@pytest.fixture
def helper(beta):
    return beta.assistants.create(model="agent", tools=TOOLS, instructions="Help.", temperature=0)


def valid(kind, value):
    kind.model_validate(value.to_dict(), strict=True)
    return value


def texts(beta, thread_id, **query):
    return [
        valid(Message, m).content[0].text.value
        for m in beta.threads.messages.list(thread_id, order="asc", **query)
    ]


def outputs_for(run):
    return [
        {"tool_call_id": call.id, "output": "SUNNY"}
        for call in run.required_action.submit_tool_outputs.tool_calls
    ]


def test_objects_are_created_changed_listed_and_deleted(beta, helper):
    changed = valid(
        Assistant,
        beta.assistants.update(
            helper.id, name="Ann", metadata={"a": "b"}, response_format=ENDLESS_FORMAT
        ),
    )
    assert (changed.name, changed.instructions, len(changed.tools)) == ("Ann", "Help.", 2)
    assert beta.assistants.retrieve(helper.id) == beta.assistants.list().data[0] == changed
    thread = valid(
        Thread,
        beta.threads.create(messages=[message for n in range(5) for message in user(str(n))]),
    )
    assert (
        beta.threads.update(thread.id, metadata={"a": "b"})
        == beta.threads.retrieve(thread.id)
        != thread
    )
    last = beta.threads.messages.create(
        thread.id, role="user", content=[{"type": "text", "text": "5"}]
    )
    assert texts(beta, thread.id, limit=2) == list("012345")
    page = beta.threads.messages.list(thread.id, order="asc", before=last.id, limit=2)
    assert ([m.content[0].text.value for m in page.data], page.has_more) == (["3", "4"], True)
    noted = beta.threads.messages.update(last.id, thread_id=thread.id, metadata={"a": "b"})
    assert beta.threads.messages.retrieve(last.id, thread_id=thread.id) == noted != last
    assert beta.threads.messages.delete(last.id, thread_id=thread.id).deleted
    with pytest.raises(openai.BadRequestError, match="after"):
        beta.threads.messages.list(thread.id, after=last.id)
    assert (beta.threads.delete(thread.id).deleted, beta.assistants.delete(helper.id).deleted) == (
        True,
        True,
    )
    for gone in (
        lambda: beta.threads.messages.list(thread.id),
        lambda: beta.assistants.retrieve(helper.id),
    ):
        with pytest.raises(openai.NotFoundError):
            gone()


def test_the_events_of_a_streamed_run(server, helper):
    body = {"assistant_id": helper.id, "thread": {"messages": user("SUNNY")}, "stream": True}
    *blocks, done = (
        b
        for b in server.http.post("/v1/threads/runs", json=body).text.strip().split("\n\n")
        if b[0] != ":"
    )
    assert done == "event: done\ndata: [DONE]"
    events = [
        {"event": name[7:], "data": json.loads(data[6:])}
        for name, data in (block.split("\n") for block in blocks)
    ]
    names = dict.fromkeys(
        EVENT.validate_python(event, strict=True).event.removeprefix("thread.") for event in events
    )
    assert " ".join(names) == (
        "created run.created run.queued run.in_progress run.step.created run.step.in_progress "
        "message.created message.in_progress message.delta message.completed "
        "run.step.completed run.completed"
    )


def test_a_streamed_tool_loop(beta, helper):
    thread, runs = beta.threads.create(messages=user("The WEATHER")), beta.threads.runs
    with runs.stream(thread_id=thread.id, assistant_id=helper.id) as stream:
        for event in stream:
            EVENT.validate_python(event.to_dict(), strict=True)
        run, calls = (
            stream.get_final_run(),
            stream.current_run_step_snapshot.step_details.tool_calls,
        )
    assert (run.status, [(call.function.name, call.function.arguments) for call in calls]) == (
        "requires_action",
        agent.CALLS,
    )
    for refused in (
        lambda: runs.create(thread.id, assistant_id=helper.id),
        lambda: beta.threads.messages.create(thread.id, role="user", content="More"),
        lambda: runs.submit_tool_outputs(
            run.id, thread_id=thread.id, tool_outputs=outputs_for(run)[:1]
        ),
    ):
        with pytest.raises(openai.BadRequestError):
            refused()
    with runs.submit_tool_outputs_stream(
        run_id=run.id, thread_id=thread.id, tool_outputs=outputs_for(run)
    ) as stream:
        assert "".join(stream.text_deltas) == "It is sunny in Paris."
        assert stream.get_final_run().usage.completion_tokens > run.usage.completion_tokens
    assert texts(beta, thread.id, run_id=run.id) == [agent.TEXT, "It is sunny in Paris."]
    steps = [
        valid(RunStep, step)
        for step in runs.steps.list(run.id, thread_id=thread.id, order="asc", limit=1)
    ]
    assert [(step.type[0], step.status) for step in steps] == [
        (kind, "completed") for kind in "mtm"
    ]
    assert (
        runs.steps.retrieve(steps[1].id, thread_id=thread.id, run_id=run.id)
        .step_details.tool_calls[0]
        .function.output
        == "SUNNY"
    )


def test_polled_runs_see_the_whole_thread(server, beta, helper):
    runs = beta.threads.runs
    first = valid(
        Run,
        beta.threads.create_and_run_poll(
            assistant_id=helper.id, thread={"messages": user("The WEATHER")}
        ),
    )
    at, outputs = {"thread_id": first.thread_id}, outputs_for(first)
    assert (
        runs.submit_tool_outputs_and_poll(run_id=first.id, tool_outputs=outputs, **at).status
        == "completed"
    )
    with pytest.raises(openai.BadRequestError):
        runs.submit_tool_outputs(first.id, tool_outputs=outputs, **at)
    second = runs.create_and_poll(
        assistant_id=helper.id,
        additional_messages=user("SUNNY"),
        additional_instructions="Now.",
        **at,
    )
    calls = [call.to_dict() for call in first.required_action.submit_tool_outputs.tool_calls]
    history = [{"role": "system", "content": "Help.\n\nNow."}, *user("The WEATHER")]
    history += [
        {"role": "assistant", "content": agent.TEXT, "tool_calls": calls},
        *[{"role": "tool", "content": "SUNNY"}] * 2,
    ]
    history += [{"role": "assistant", "content": "It is sunny in Paris."}, *user("SUNNY")]
    counted = server.http.post(
        "/tokenize", json={"model": "agent", "messages": history, "tools": TOOLS}
    ).json()["count"]
    assert second.usage.prompt_tokens == counted
    short = runs.create_and_poll(
        assistant_id=helper.id,
        truncation_strategy={"type": "last_messages", "last_messages": 1},
        max_completion_tokens=1,
        **at,
    )
    assert (short.status, short.usage.prompt_tokens < counted) == ("incomplete", True)
    assert [run.id for run in runs.list(first.thread_id)] == [short.id, second.id, first.id]


def test_a_cancelled_run_keeps_its_text_and_frees_its_thread(server, beta):
    assistant, runs = (
        beta.assistants.create(model=models.SMOL, response_format=ENDLESS_FORMAT),
        beta.threads.runs,
    )
    thread = beta.threads.create(messages=user("Count."))
    with runs.stream(thread_id=thread.id, assistant_id=assistant.id) as stream:
        begun = next(iter(stream.text_deltas))
        runs.update(stream.current_run.id, thread_id=thread.id, metadata={"a": "b"})
        runs.cancel(stream.current_run.id, thread_id=thread.id)
        run = valid(Run, stream.get_final_run())
    assert (run.status, run.metadata) == ("cancelled", {"a": "b"})
    cut = beta.threads.messages.list(thread.id).data[0]
    assert (cut.incomplete_details.reason, cut.content[0].text.value.startswith(begun)) == (
        "run_cancelled",
        True,
    )
    eventually(lambda: server.load_of(models.SMOL) == (0, 0))
    beta.threads.messages.create(thread.id, role="user", content="Enough.")


def test_refusals_leave_nothing_behind(beta, helper):
    for hosted in (
        {"tools": [{"type": "code_interpreter"}]},
        {"tool_resources": {"file_search": {"vector_store_ids": ["a"]}}},
    ):
        with pytest.raises(openai.BadRequestError, match="hosted tool"):
            beta.assistants.create(model="agent", **hosted)
    with pytest.raises(openai.NotFoundError):
        beta.assistants.create(model="nope")
    thread = beta.threads.create()
    with pytest.raises(openai.BadRequestError, match="context length"):
        beta.threads.runs.create(
            thread.id, assistant_id=helper.id, additional_messages=user("word " * 40_000)
        )
    assert (texts(beta, thread.id), beta.threads.runs.list(thread.id).data) == ([], [])
