import asyncio

import pytest

from ctxmesh import limits, ndjson

STREAM = ndjson.delta("Hé\u2028") + b'\r\n{"delta": "llo", "index": 1}\r\n' + b'{"output": "Hello"}'


def read(*chunks):
    seen = []

    async def arriving():
        for chunk in chunks:
            yield chunk

    async def on_delta(text):
        seen.append(text)

    return asyncio.run(ndjson.read(arriving(), on_delta)), seen


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n\n"])
def test_a_stream_reads_the_same_wherever_it_is_cut_into_chunks(ending):
    whole = STREAM + ending
    for at in range(len(whole)):
        assert read(whole[:at], whole[at:]) == (b'{"output": "Hello"}', ["Hé\u2028", "llo"])


def test_a_stream_that_stops_anywhere_before_the_end_of_its_reply_is_unfinished():
    for at in range(len(STREAM)):
        with pytest.raises(ndjson.Unfinished):
            read(STREAM[:at])


def test_a_line_with_an_output_is_the_reply_even_if_it_has_a_delta():
    assert read(b'{"delta": "a", "output": 1}\n') == (b'{"delta": "a", "output": 1}', [])


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (b'{"output": 1}\n{"output": 2}\n', "before its last"),
        (b'{"output": 1}\n{"delta": "a"}\n', "before its last"),
        (b'{"delta": 1}\n{"output": 2}\n', "before its last"),
        (b'data: {"delta": "a"}\n', "not valid JSON"),
        (b"x" * 101, "larger than the limit"),
        (ndjson.delta("word") * 10, "deltas past the limit"),
        (b"\n" * 10, "deltas past the limit"),
    ],
)
def test_a_stream_that_breaks_the_protocol_is_told_how(stream, complaint, monkeypatch):
    monkeypatch.setattr(limits, "PAYLOAD_BYTES", 100)
    with pytest.raises(ndjson.Malformed, match=complaint):
        read(stream)
