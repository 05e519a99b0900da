"""Gathers a response's whole input: its own items, and the stored items that it refers to."""

from deployments.contracts.failures import invalid
from deployments.ingress.api.common.fields import MAX_MESSAGES
from deployments.ingress.api.responses.body import ResponseBody
from deployments.ingress.api.responses.items import StoredItem
from deployments.ingress.api.responses.output import response_id_of_item
from deployments.ingress.api.responses.records import RESPONSE, get_response, response_object
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.errors import quote


async def gather_conversation(
    records: Records, key_id: str, body: ResponseBody
) -> list[StoredItem]:
    """Each response stores all these items, so deleting an earlier response takes none away."""
    items: list[StoredItem] = []
    if body.previous_response_id is not None:
        items += await _earlier_items(records, key_id, body.previous_response_id)
    references = _ItemReferences(records, key_id)
    for index, item in enumerate(body.input):
        path = f"input[{index}]"
        if item.item_type == "item_reference":
            items.append(await references.resolve(item.id or "", path))
        else:
            items += item.to_stored(path)
    if len(items) > MAX_MESSAGES:
        message = f"The conversation has {len(items)} items, but the limit is {MAX_MESSAGES}."
        raise invalid(message, "input")
    return items


async def _earlier_items(records: Records, key_id: str, previous_id: str) -> list[StoredItem]:
    """The input and the output of the response that is being continued."""
    param = "previous_response_id"
    previous = await get_response(records, key_id, previous_id, with_input=True, param=param)
    if previous.state == "running":
        raise invalid("The previous response is still running.", param)
    return [*previous.context, *response_object(previous)["output"]]


class _ItemReferences:
    """Finds the output items that one request refers to, reading each response only once."""

    def __init__(self, records: Records, key_id: str) -> None:
        self._records = records
        self._key_id = key_id
        self._items_by_id: dict[str, StoredItem] = {}

    async def resolve(self, item_id: str, path: str) -> StoredItem:
        if item_id not in self._items_by_id:
            await self._read_response(response_id_of_item(item_id))
        if item_id not in self._items_by_id:
            message = f"There is no stored output item {quote(item_id)}."
            raise invalid(message, f"{path}.id", "not_found")
        return self._items_by_id[item_id]

    async def _read_response(self, response_id: str) -> None:
        record = await self._records.get(self._key_id, RESPONSE, response_id)
        if record is not None:
            for item in response_object(record)["output"]:
                self._items_by_id[item["id"]] = item
