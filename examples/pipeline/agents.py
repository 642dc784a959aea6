"""The reviewers, the writer and the critic. They are rule-based: put a call to your own model where the rules are."""

from pydantic import BaseModel

from ctxmesh.kit import Failed, agent, serve


class Brief(BaseModel):
    findings: list[str]
    objections: list[str]


class Draft(BaseModel):
    summary: str


@agent
def lawyer(document: str) -> list[str]:
    if not document.strip():
        raise Failed("The document is empty.")
    return ["it promises too much"] if "guarantee" in document.lower() else []


@agent
def scanner(document: str) -> list[str]:
    return ["it gives away a password"] if "password" in document.lower() else []


@agent
def stylist(document: str) -> list[str]:
    return ["it shouts"] if "!" in document else []


@agent
def writer(brief: Brief) -> str:
    summary = " and ".join(brief.findings) or "nothing is wrong"
    return f"{summary.capitalize()}." if brief.objections else summary


@agent
def critic(draft: Draft) -> list[str]:
    return [] if draft.summary.endswith(".") else ["Write a whole sentence."]


if __name__ == "__main__":
    serve(lawyer, scanner, stylist, writer, critic, port=9000)
