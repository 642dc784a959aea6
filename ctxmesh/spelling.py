"""This module suggests spellings, and stays quick when there are many faults and many choices."""

import heapq
from collections.abc import Iterable
from itertools import islice, pairwise

from ctxmesh.errors import did_you_mean

MAX_CHOICES = 200
SHORTLIST = 5


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return `did_you_mean` of the choices with the most pairs of letters in common, since it is slow on long names."""
    pairs = _pairs(word)
    candidates = (choice for choice in islice(choices, MAX_CHOICES) if len(choice) <= 100)
    return did_you_mean(word, heapq.nsmallest(SHORTLIST, candidates, key=lambda each: len(pairs ^ _pairs(each))))


def _pairs(word: str) -> set[tuple[str, str]]:
    return set(pairwise(f" {word[:100].lower()} "))
