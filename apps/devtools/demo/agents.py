"""The demo's agents. They are rule-based: no model is involved, and the exchange rates and limits are made up."""

import asyncio
import re

from pydantic import BaseModel

from ctxmesh.kit import Call, Failed, Tools, agent, delegate_to, handoff_to

EUROS_PER = {"EUR": 1.0, "CHF": 1.05, "GBP": 1.15}
LIMITS = {"hotel": 180, "dinner": 45, "taxi": 60}
THINKING_SECONDS = 0.6  # so that there is something to watch


class Claim(BaseModel):
    text: str


class Expense(BaseModel):
    what: str
    amount: float
    currency: str


class Expenses(BaseModel):
    expenses: list[Expense]


class Sum(BaseModel):
    euros: float


class Sums(BaseModel):
    parts: list[Sum]


class Decision(BaseModel):
    outcome: str
    euros: float
    reason: str


@agent
def reader(claim: Claim) -> Expenses:
    """Find each "taxi 32 CHF" in a claim."""
    found = re.findall(r"(\w+) (\d+(?:\.\d+)?) ([A-Z]{3})", claim.text)
    return Expenses(expenses=[Expense(what=what, amount=amount, currency=currency) for what, amount, currency in found])


@agent
async def converter(expense: Expense) -> Sum:
    await asyncio.sleep(THINKING_SECONDS)
    if expense.currency not in EUROS_PER:
        raise Failed(f"There is no rate for {expense.currency}.", "tool_error")
    return Sum(euros=round(expense.amount * EUROS_PER[expense.currency], 2))


@agent
def adder(sums: Sums) -> Sum:
    return Sum(euros=round(sum(part.euros for part in sums.parts), 2))


@agent
def auditor(total: Sum) -> Sum:
    """Always fail, to give the workflow something to catch."""
    raise Failed("The receipt archive is offline.", "tool_error")


@agent
def clerk(decision: Decision) -> Decision:
    return decision


@agent
def front_desk(message: str, call: Call) -> str | Tools:
    """Ask `policy` about limits, and hand anything about payment to `payroll`."""
    if call.tool_results:
        return " ".join(str(result.content) for result in call.tool_results)
    if re.search(r"\bpa(y|id)", message) and "handoff_to" in call.tools:
        return Tools(handoff_to("payroll", "A question about a payment."))
    if topics := [topic for topic in LIMITS if topic in message.lower()]:
        return Tools(*(delegate_to("policy", topic) for topic in topics))
    return f"Ask me about payments, or the limits for: {', '.join(LIMITS)}."


@agent
def policy(topic: str) -> str:
    return f"The {topic} limit is {LIMITS[topic]} EUR."


@agent
def payroll(message: str, call: Call) -> str:
    if any(earlier.agent == "payroll" for earlier in call.history):
        return "Still payroll here. It will be on your next payslip."
    return "Payroll here. Claims are paid at the end of the month."


ALL = (reader, converter, adder, auditor, clerk, front_desk, policy, payroll)
