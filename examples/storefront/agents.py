"""The support team. Its agents are rule-based: put a call to your own model where the rules are."""

import re
import time
from collections.abc import Iterator

from pydantic import BaseModel

from ctxmesh.kit import Call, Tools, agent, delegate_to, handoff_to, serve

ORDERS = {"ada": {"A-17": 2400}, "ben": {"B-52": 900}}  # in cents


class Refund(BaseModel):
    order: str
    cents: int


def writing(text: str) -> Iterator[str]:
    for word in re.findall(r"\S+\s*", text):
        yield word
        time.sleep(0.06)  # at a model's pace


@agent(audience="storefront/greeter")
def greeter(message: str, call: Call) -> Iterator[str | Tools]:
    if "refund" in message.lower():
        yield Tools(handoff_to("returns"))
    else:
        yield from writing(f"Hello, {call.identity.subject or 'colleague'}. How can I help?")


@agent(audience="storefront/returns")
def returns(message: str, call: Call) -> Iterator[str | Tools]:
    orders = ORDERS.get(call.identity.subject, {})  # from the signed run token, so no message can change it
    if call.tool_results:
        [paid] = call.tool_results
        yield from writing("I am sorry, we cannot refund it." if paid.is_error else paid.content)
    elif order := next((each for each in orders if each in message), None):
        yield from writing(f"I have asked a colleague to refund {order}.")
        yield Tools(delegate_to("cashier", Refund(order=order, cents=orders[order])))
    else:
        yield from writing("Which of your orders do you mean?")


@agent(audience="storefront/cashier")
def cashier(refund: Refund, call: Call) -> str:
    # A call can be delivered twice, so a real one gives `call.idempotency_key` to its payment provider.
    print(f"Paid {refund.cents} cents to {call.identity.subject}.", flush=True)
    return f"${refund.cents / 100:.2f} for {refund.order} is on its way."


if __name__ == "__main__":
    serve(greeter, returns, cashier, port=9000)
