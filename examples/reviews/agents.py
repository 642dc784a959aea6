"""Agents that answer product reviews. They are rule-based: put a call to your own model where the rules are."""

import re
from typing import Literal

from pydantic import BaseModel

from ctxmesh.kit import agent, serve

COMPLAINTS = {"broke", "broken", "late", "leaks", "missing"}


class Review(BaseModel):
    author: str
    text: str


class Reading(BaseModel):
    mood: Literal["happy", "unhappy"]
    complaints: list[str]


class Complaint(BaseModel):
    author: str
    about: list[str]


class Reply(BaseModel):
    text: str


@agent
def reader(review: Review) -> Reading:
    complaints = sorted(COMPLAINTS.intersection(re.findall(r"\w+", review.text.lower())))
    return Reading(mood="unhappy" if complaints else "happy", complaints=complaints)


@agent
def thanker(review: Review) -> Reply:
    return Reply(text=f"Thank you, {review.author}!")


@agent
def refunder(complaint: Complaint) -> Reply:
    return Reply(text=f"Sorry, {complaint.author}. We have refunded your order ({', '.join(complaint.about)}).")


if __name__ == "__main__":
    serve(reader, thanker, refunder, port=9000)
