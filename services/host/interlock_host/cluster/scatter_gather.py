"""Sends one RPC to every machine and merges the responses. Unavailable machines go in `unreachable`."""

import asyncio
import copy
import heapq
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from interlock.errors import InterlockError, Reason
from interlock.v1.file_mutation_pb2 import GetStorageResponse
from interlock_common.rpc import pagination


@dataclass(frozen=True)
class ScatterGather:
    """The fan-out of one RPC to several machines."""

    machine_names: Mapping[str, str]  # By machine id.
    call: Callable[[str, Any], Awaitable[Any]]  # By machine and request.
    response: Any  # The merged response, initially empty.

    async def call_machines(self, requests: Mapping[str, Any]) -> dict[str, Any]:
        """Sends each machine its entry of `requests`, and returns the available machines' responses."""
        responses = await asyncio.gather(*map(self._call_machine, requests, requests.values()))
        return {machine: response for machine, response in zip(requests, responses, strict=True) if response}

    async def _call_machine(self, machine: str, request: Any) -> Any:
        try:
            return await self.call(machine, request)
        except InterlockError as error:
            if not error.has_reason(Reason.UNAVAILABLE):
                raise
            self.response.unreachable.append(self.machine_names[machine])
            return None


async def merge_responses(fan_out: ScatterGather, request: Any) -> None:
    """Sends `request` to every machine, and concatenates the responses."""
    for response in (await fan_out.call_machines(dict.fromkeys(fan_out.machine_names, request))).values():
        fan_out.response.MergeFrom(response)


async def merge_storage(fan_out: ScatterGather, request: Any) -> None:
    """Sums every machine's GetStorage response, with the minimum `max_age` and `oldest`."""
    parts: list[GetStorageResponse] = [
        *(await fan_out.call_machines(dict.fromkeys(fan_out.machine_names, request))).values()
    ]
    total: GetStorageResponse = fan_out.response
    for part in parts:
        total.used_bytes += part.used_bytes
        total.quota_bytes += part.quota_bytes
        total.baseline_bytes += part.baseline_bytes
        total.backup_bytes += part.backup_bytes
        total.record_bytes += part.record_bytes
        total.baseline_stored_bytes += part.baseline_stored_bytes
    total.max_age.FromNanoseconds(min((part.max_age.ToNanoseconds() for part in parts), default=0))
    if times := [part.oldest.ToNanoseconds() for part in parts if part.HasField("oldest")]:
        total.oldest.FromNanoseconds(min(times))


@dataclass(frozen=True)
class PageMerger:
    """Merges pages of `field` by `sort_key`.

    Its page token holds each machine's token, so it is stateless.
    """

    field: str
    sort_key: Callable[[Any], Any]

    async def __call__(self, fan_out: ScatterGather, request: Any) -> None:
        size = pagination.get_page_size(request)
        tokens = pagination.parse_page_token(request, _parse_machine_tokens) or dict.fromkeys(
            fan_out.machine_names, ""
        )
        pages = await fan_out.call_machines(
            {
                machine: _make_page_request(request, tokens[machine], size)
                for machine in fan_out.machine_names
                if machine in tokens
            }
        )
        counts = self._count_page_items(pages, size)
        next_tokens = {
            machine: tokens[machine]
            for machine, page in pages.items()
            if self._get_items(page) and not counts[machine]
        }
        # Only a machine can make a token for the middle of its page, so request exactly the items used.
        partial_machines = [
            machine for machine, count in counts.items() if count < len(self._get_items(pages[machine]))
        ]
        pages = {
            machine: page
            for machine, page in pages.items()
            if machine not in partial_machines and machine not in next_tokens
        }
        pages |= await fan_out.call_machines(
            {
                machine: _make_page_request(request, tokens[machine], counts[machine])
                for machine in partial_machines
            }
        )
        next_tokens |= {
            machine: page.next_page_token for machine, page in pages.items() if page.next_page_token
        }
        self._get_items(fan_out.response).extend(item for _, item in self._merge_items(pages))
        fan_out.response.next_page_token = (
            pagination.encode_page_token(json.dumps(next_tokens)) if next_tokens else ""
        )

    def _count_page_items(self, pages: Mapping[str, Any], size: int) -> Counter[str]:
        """Returns how many items of each machine's page belong on the merged page."""
        counts, remaining_bytes = Counter[str](), pagination.MAX_PAGE_BYTES
        for machine, item in self._merge_items(pages):
            counts[machine] += 1
            remaining_bytes -= item.ByteSize()
            page = pages[machine]
            is_exhausted = page.next_page_token and counts[machine] == len(self._get_items(page))
            if is_exhausted or remaining_bytes < 0 or counts.total() == size:
                break
        return counts

    def _merge_items(self, pages: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
        lists = ([(machine, item) for item in self._get_items(pages[machine])] for machine in sorted(pages))
        return heapq.merge(*lists, key=lambda pair: self.sort_key(pair[1]))

    def _get_items(self, page: Any) -> Any:
        return getattr(page, self.field)


def _make_page_request(request: Any, token: str, size: int) -> Any:
    page = copy.copy(request)
    page.page_token, page.page_size = token, size
    return page


def _parse_machine_tokens(text: str) -> dict[str, str]:
    tokens = json.loads(text)
    if not (isinstance(tokens, dict) and all(isinstance(token, str) for token in tokens.values())):
        raise ValueError(text)
    return tokens
