"""This module chooses what to leave out of a request that does not fit a model's context.

Few servers say what would fit, so each overflow halves what is left.
"""

from collections.abc import Iterable, Mapping

from apps.agents.hosted import content
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.jsontext import Json

MAX_HALVINGS = 10
MIN_RESULT_LENGTH = 1000
"""A shorter result is always kept. It saves little, and may be all that says that something has been done."""


def message_key(position: int) -> str:
    return f"message {position}"


def result_key(turn: int, position: int) -> str:
    return f"result {turn}.{position}"


def halved(sizes: Mapping[str, int]) -> set[str]:
    """Return the keys of the newest items that fit in half of the total, passing over any that is oversized."""
    allowance = sum(sizes.values()) // 2
    kept, room = set(), allowance
    for key, size in reversed(list(sizes.items())):
        if size <= room:
            kept.add(key)
            room -= size
        elif size <= allowance // 2:  # an ordinary item: from here back, all is too old
            break
    return kept


class Omissions:
    """The earlier messages and the tools' results that one provider is not sent. The input is always sent."""

    def __init__(self, call: Invocation, earlier: Iterable[str]) -> None:
        self.keys = set(earlier)
        self._earlier = frozenset(self.keys)
        self._call = call
        self._halvings = 0

    def shrink(self) -> bool:
        """Leave out at least half of what is still sent. Return False if there is nothing more to leave out."""
        sizes = {key: size for key, size in self._sizes().items() if key not in self.keys}
        self._halvings += 1
        self.keys |= sizes.keys() - (halved(sizes) if self._halvings <= MAX_HALVINGS else set())
        return bool(sizes)

    def drop_images(self) -> bool:
        """Leave out the earlier messages that have images. Return False if none was being sent.

        One image that a provider cannot read would otherwise fail every later message of its conversation.
        """
        messages = enumerate(self._call.history)
        keys = {message_key(at) for at, each in messages if content.has_image(each["content"])} - self.keys
        self.keys |= keys
        return bool(keys)

    def events(self, model: str) -> list[tuple[str, Json]]:
        """Return the event that tells of the omissions, if this turn has added any."""
        if self.keys == self._earlier:
            return []
        messages = sum(message_key(at) in self.keys for at in range(len(self._call.history)))
        results = len(self.keys) - messages
        message = f"{model} could not take the whole history. Messages left out: {messages}. Tool results: {results}."
        return [("history_trimmed", {"message": message, "messages": messages, "toolResults": results})]

    def _sizes(self) -> dict[str, int]:
        messages = enumerate(self._call.history)
        sizes = {message_key(at): max(1, len(content.as_text(each["content"]))) for at, each in messages}
        for number, turn in enumerate(self._call.turns):
            for at, each in enumerate(turn["calls"]):
                if (size := len(content.as_text(each["result"]["content"]))) >= MIN_RESULT_LENGTH:
                    sizes[result_key(number, at)] = size
        return sizes
