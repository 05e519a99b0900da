"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import io
from typing import Any

from fastapi import Request, Response

from deployments.ingress.api.audio.body import LIST_FIELDS, AudioBody
from deployments.ingress.api.audio.replies import failure_frames, stream_frames, whole_reply
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import validate
from deployments.ingress.http.end_user import named_user
from deployments.ingress.http.form_stream import Form, stream_form
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream


def audio_routes(services: Services) -> Routes:
    routes = Routes(prefix="/v1/audio")

    async def answer(http: Request, translate: bool) -> Response:
        context = RequestContext.of(http)
        body, audio = await _read_upload(http, context)
        request = body.to_request(audio, context.config.audio.max_duration_s, translate)
        transcription = await services.dispatcher.transcribe(context, body.model, request)
        if body.stream:
            frames = stream_frames(transcription)
            return EventStream(frames, failure_frames, context.config.keep_alive_s)
        return await whole_reply(transcription, body, translate)

    @routes.post("/transcriptions", access=Access.KEY)
    async def create_transcription(http: Request) -> Response:
        return await answer(http, translate=False)

    @routes.post("/translations", access=Access.KEY)
    async def create_translation(http: Request) -> Response:
        return await answer(http, translate=True)

    return routes


async def _read_upload(http: Request, context: RequestContext) -> tuple[AudioBody, bytes]:
    """The file stays in memory, so that another replica can be sent it after a failover."""
    audio = io.BytesIO()

    async def keep(piece: bytes) -> None:
        audio.write(piece)

    form = await stream_form(http, keep, context.config.audio.max_mb)
    fields = _fields_of(form)
    context.user = named_user(fields)
    return validate(fields, AudioBody), audio.getvalue()


def _fields_of(form: Form) -> dict[str, Any]:
    """An empty field counts as left out. Clients write a list as `name[]`, `name[0]` or `name`."""
    fields: dict[str, Any] = {}
    for written_name, value in form.entries:
        name = written_name.partition("[")[0]
        if not value:
            continue
        if name in LIST_FIELDS:
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return fields
