"""This module runs an agent's function in any of its four forms: plain or `async`, and returning or yielding."""

import asyncio
import inspect
import operator
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from starlette.concurrency import run_in_threadpool

from ctxmesh.kit.replies import Later, Output, Tools
from ctxmesh.ndjson import OnDelta
from ctxmesh.wire import ToolCall

Function = Callable[..., Any]

NOT_OUTPUTS = (Tools, ToolCall, Later)


def streams(function: Function) -> bool:
    """Tell whether the function is a generator, even under a decorator that is not one itself."""
    forms = (function, inspect.unwrap(function))
    return any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in forms)


def output_type(function: Function, annotation: Any) -> Any:
    """Return the type of the function's output, given the annotation of what it returns."""
    if not streams(function):
        return _union(_outputs(annotation) or [Any])
    yielded, _, returned = (*get_args(annotation), None, None, None)[:3]
    outputs = [each for each in _outputs(yielded or Any) if each not in (str, NoneType)]
    if returned not in (None, NoneType):
        outputs += [str if each is NoneType else each for each in _outputs(returned)]
    return _union(outputs or [str])


async def run(function: Function, arguments: tuple[object, ...], on_delta: OnDelta) -> object:
    """Return what the function ends with. A generator's text goes to `on_delta` meanwhile."""
    if inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(function):
        outcome = function(*arguments)
    else:
        outcome = await run_in_threadpool(function, *arguments)
    if inspect.isawaitable(outcome):  # also from a plain decorator around an `async def`
        outcome = await outcome
    if inspect.isasyncgen(outcome) and streams(function):
        outcome = await _drain(outcome, on_delta)
    elif inspect.isgenerator(outcome) and streams(function):
        # It keeps one thread to its end, since a `with` block around a `yield` may rest on that thread's state.
        outcome = await run_in_threadpool(_drain_blocking, outcome, _from_thread(on_delta))
    return outcome.value if isinstance(outcome, Output) else outcome


async def _drain(items: AsyncGenerator[object, Any], on_delta: OnDelta) -> object:
    pieces = []
    async with aclosing(items):
        async for item in items:
            if isinstance(item, str):
                pieces.append(item)
                await on_delta(item)
            elif item is not None:  # models' clients give None for a chunk that has no text
                return item
    return "".join(pieces)


def _from_thread(on_delta: OnDelta) -> Callable[[str], None]:
    loop = asyncio.get_running_loop()

    async def send(text: str) -> None:
        await on_delta(text)

    return lambda text: asyncio.run_coroutine_threadsafe(send(text), loop).result()


def _drain_blocking(items: Generator[object, Any, object], write: Callable[[str], None]) -> object:
    pieces: list[str] = []
    with closing(items):
        while True:
            try:
                item = next(items)
            except StopIteration as stop:
                return "".join(pieces) if stop.value is None else stop.value
            if isinstance(item, str):
                pieces.append(item)
                write(item)
            elif item is not None:
                return item


def _outputs(annotation: Any) -> list[Any]:
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return [each for each in choices if each not in (*NOT_OUTPUTS, list[ToolCall])]


def _unwrapped(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Output else Any if annotation is Output else annotation


def _union(choices: list[Any]) -> Any:
    return reduce(operator.or_, map(_unwrapped, choices))
