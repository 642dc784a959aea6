"""This module corrects ruamel.yaml's scanner where it refuses or misreads valid YAML 1.2.

It takes no tab as white space outside brackets, no block scalar that opens with a blank line shorter than its text, and
no unquoted text that starts with "?" inside brackets. It also breaks lines at three characters that only YAML 1.1 does.
"""

import re
from collections.abc import Callable
from typing import Any

from ruamel.yaml import reader, scanner

from ctxmesh import limits

_LINE_END = "\n\0"  # the reader ends the text with a NUL
_YAML_1_1_BREAKS = "\x85\u2028\u2029"
_BLANKS = re.compile(r"[ \t]*")
_BLANKS_AND_BREAKS = re.compile(r"[ \t\n]*")
_SPACES_AND_BREAKS = re.compile(r"[ \n]*")


class NestedTooDeeply(scanner.ScannerError):
    """More brackets are open than any manifest may have."""


class _Reader(reader.Reader):
    """A reader that hides YAML 1.1's line breaks from `peek`, by which the scanner decides. Content keeps them."""

    def peek(self, index: int = 0) -> str:
        character: str = super().peek(index)
        return "\ufffd" if character in _YAML_1_1_BREAKS else character


def reader_for(text: str) -> type[reader.Reader]:
    """Return the class that reads this text as YAML 1.2: ruamel.yaml's own where it will do, since that is faster."""
    return _Reader if any(each in text for each in _YAML_1_1_BREAKS) else reader.Reader


def _reading_tabs_as_spaces(scan: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method that scans no content, so that any tab which it meets is a separator."""

    def wrapped(self: scanner.Scanner, *arguments: Any) -> Any:
        peek = self.reader.peek
        self.reader.peek = lambda index=0: peek(index).replace("\t", " ")
        try:
            return scan(self, *arguments)
        finally:
            del self.reader.peek

    return wrapped


class Scanner(scanner.Scanner):
    """The scanner for a whole text in memory, whose lines end with line feeds."""

    scan_tag = _reading_tabs_as_spaces(scanner.Scanner.scan_tag)
    scan_directive = _reading_tabs_as_spaces(scanner.Scanner.scan_directive)
    scan_block_scalar_indicators = _reading_tabs_as_spaces(scanner.Scanner.scan_block_scalar_indicators)
    scan_block_scalar_ignored_line = _reading_tabs_as_spaces(scanner.Scanner.scan_block_scalar_ignored_line)

    def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
        """Stop here, since the scanner reads a thousand brackets ahead of its events, in quadratic time."""
        if self.flow_level > 2 * limits.JSON_DEPTH:
            raise NestedTooDeeply(problem_mark=self.reader.get_mark())
        super().fetch_flow_collection_start(*arguments, **options)

    def check_key(self) -> bool:
        return self.reader.peek(1) in (" \t\n\0,[]{}" if self.flow_level else " \t\n\0")

    def check_plain(self) -> bool:
        return self.reader.peek() == "?" or bool(super().check_plain())  # asked only once `check_key` has said no

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            length = len(self._ahead(_BLANKS))
            if self.reader.column <= self.indent and self.reader.peek(length) not in f"#{_LINE_END}":
                return  # the tab stands for indentation, which the caller refuses
            self.reader.forward(length)
            self.allow_simple_key = False  # a key or a "-" here would be indented by the tab
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: int, start_mark: Any) -> Any:
        """Pass the white space after a word of unquoted text, and return what it stands for if the text goes on."""
        if "\t" not in (gap := self._ahead(_BLANKS_AND_BREAKS)):
            return super().scan_plain_spaces(indent, start_mark)
        if "\n" not in gap:
            self.reader.forward(len(gap))
            return [gap]
        after_indentation = gap.rpartition("\n")[2].lstrip(" ")
        self.reader.forward(len(gap) - len(after_indentation))
        self.allow_simple_key = True
        if (self.reader.column < indent and not self.flow_level) or self._at_document_marker():
            return []
        self.reader.forward(len(after_indentation))
        return ["\n" * (gap.count("\n") - 1) or " "]

    def scan_block_scalar_indentation(self) -> tuple[list[str], int, Any]:
        """Pass the blank lines that open a block scalar, and return their breaks, its indentation and their end."""
        gap = self._ahead(_SPACES_AND_BREAKS)
        *blank_lines, indentation = map(len, gap.split("\n"))
        self.reader.forward(len(gap))
        widest = max([indentation, *blank_lines])
        if self.indent < indentation < widest and self.reader.peek() not in _LINE_END:
            problem = "a blank line above has more spaces than this first line of the text; remove them"
            raise scanner.ScannerError(problem=problem, problem_mark=self.reader.get_mark())
        return ["\n"] * len(blank_lines), widest, self.reader.get_mark()

    def _at_document_marker(self) -> bool:
        return bool(self.check_document_start() or self.check_document_end())

    def _ahead(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.reader.buffer, self.reader.pointer)
        return match[0] if match else ""
