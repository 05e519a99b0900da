"""Calls from one actor to another, in a form that mypy can check.

Ray's handles accept any method name and any arguments. So each actor's methods are declared in a
Protocol (see actors.py), and a caller names one of them:

    view = await ask(handle, Call(ControlCalls.sync, report))
"""

from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

_Target = TypeVar("_Target", contravariant=True)
_Result = TypeVar("_Result", covariant=True)
_Answer = TypeVar("_Answer")
_Parameters = ParamSpec("_Parameters")


class Call(Generic[_Target, _Result]):
    """One method of a Protocol with its arguments. It can be pickled and run elsewhere."""

    def __init__(
        self,
        method: Callable[Concatenate[_Target, _Parameters], _Result],
        /,
        *arguments: _Parameters.args,
        **keywords: _Parameters.kwargs,
    ) -> None:
        self.method_name = method.__name__
        self.arguments = arguments
        self.keywords = keywords

    def run_on(self, target: _Target) -> _Result:
        """Calls the method of an object in this process."""
        result: _Result = getattr(target, self.method_name)(*self.arguments, **self.keywords)
        return result

    def send_to(self, handle: Any) -> Any:
        """Starts the call through a Ray handle, and returns Ray's future or stream for it."""
        return getattr(handle, self.method_name).remote(*self.arguments, **self.keywords)


async def ask(handle: Any, call: Call[Any, Awaitable[_Answer]]) -> _Answer:
    """Sends a call through a Ray handle and waits for its answer."""
    answer: _Answer = await call.send_to(handle)
    return answer
