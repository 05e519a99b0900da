"""/v1/files."""

import re
import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import Field

from deployments.contracts.calls import Call
from deployments.contracts.files import FileCalls, StoredFile
from deployments.ingress.api.batches.fields import ExpiresAfter, checked_page, may_exist, not_found
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.common.paging import page_reply
from deployments.ingress.api.descriptor import Services
from deployments.ingress.cluster.files import Upload, read_content
from deployments.ingress.cluster.records import unknown_cursor
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.form_stream import Form, stream_form
from deployments.ingress.http.large_replies import ChunkedResponse
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import AnyCase

_LONGEST_FILENAME = 255
# PostgreSQL cannot store the first of these, and the others could steer a terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")


class UploadFields(Body):
    """The fields beside an upload's file. Nothing but a batch reads files here."""

    purpose: Annotated[Literal["batch"], AnyCase]
    expires_after: ExpiresAfter = ExpiresAfter()


class FileQuery(Body):
    """Which files to list."""

    limit: Annotated[int, Field(ge=1, le=10_000)] = 10_000
    order: Annotated[Literal["asc", "desc"], AnyCase] = "desc"
    after: str | None = None
    purpose: str | None = None


async def find_file(
    services: Services, context: RequestContext, file_id: str, param: str | None = None
) -> StoredFile:
    file = None
    if may_exist(file_id):
        call = Call(FileCalls.get_file, context.caller.id, file_id)
        file = await services.control.query_batches(call)
    if file is None:
        raise not_found("file", file_id, param)
    return file


def file_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/files")

    @routes.post("", access=Access.KEY)
    async def upload_file(http: Request) -> Response:
        """Takes multipart/form-data with `file`, `purpose` and optionally `expires_after`."""
        context = RequestContext.of(http)
        quota = services.storage.quota_of(context.caller)
        upload = Upload(control, f"file-{uuid.uuid4().hex}", quota)
        context.cleanup.push_async_callback(upload.discard_if_unfinished)
        form = await stream_form(http, upload.write, context.config.max_file_mb)
        fields = _upload_fields(form)
        now = int(time.time())
        file = StoredFile(
            id=upload.file_id,
            key_id=context.caller.id,
            purpose=fields.purpose,
            filename=_CONTROL_CHARACTERS.sub("\ufffd", form.filename[:_LONGEST_FILENAME]),
            size=upload.size,
            created_at=now,
            expires_at=now + fields.expires_after.seconds,
        )
        await upload.finish(file)
        return json_response(_file_object(file))

    @routes.get("", access=Access.KEY, query=FileQuery)
    async def list_files(http: Request) -> Response:
        query = validate(dict(http.query_params), FileQuery)
        page = checked_page(query.limit, query.order == "desc", query.after)
        if query.purpose and not may_exist(query.purpose):
            return page_reply([], has_more=False)
        key_id = RequestContext.of(http).caller.id
        found = await control.query_batches(Call(FileCalls.list_files, key_id, page, query.purpose))
        if found is None:
            raise unknown_cursor(page)
        files, has_more = found
        return page_reply([_file_object(file) for file in files], has_more)

    @routes.get("/{file_id}", access=Access.KEY)
    async def retrieve_file(http: Request, file_id: str) -> Response:
        file = await find_file(services, RequestContext.of(http), file_id)
        return json_response(_file_object(file))

    @routes.get("/{file_id}/content", access=Access.KEY)
    async def download_file(http: Request, file_id: str) -> Response:
        context = RequestContext.of(http)
        file = await find_file(services, context, file_id)

        async def content() -> AsyncIterator[bytes]:
            pieces = read_content(control, file.id, file.size)
            while True:
                async with context.within_deadline():
                    piece = await anext(pieces, None)
                if piece is None:
                    return
                yield piece

        headers = {
            "content-type": "application/octet-stream",
            "content-length": str(file.size),
            # This also makes the proxy take the content only as fast as its client does.
            "content-disposition": f'attachment; filename="{file.id}.jsonl"',
        }
        return ChunkedResponse(content(), headers)

    @routes.delete("/{file_id}", access=Access.KEY)
    async def delete_file(http: Request, file_id: str) -> Response:
        call = Call(FileCalls.delete_file, RequestContext.of(http).caller.id, file_id)
        if not may_exist(file_id) or not await control.query_batches(call):
            raise not_found("file", file_id)
        return json_response({"id": file_id, "object": "file", "deleted": True})

    return routes


def _upload_fields(form: Form) -> UploadFields:
    """A form spells a nested field as `expires_after[seconds]`."""
    expiry = {name: form.fields.get(f"expires_after[{name}]") for name in ExpiresAfter.model_fields}
    return validate({"purpose": form.fields.get("purpose"), "expires_after": expiry}, UploadFields)


def _file_object(file: StoredFile) -> dict[str, Any]:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": file.created_at,
        "expires_at": file.expires_at,
        "filename": file.filename,
        "purpose": file.purpose,
        "status": "processed",
    }
