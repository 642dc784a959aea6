"""This is the provider `mock`, for trying things out with no key. It repeats its input, or makes up a value."""

from apps.agents.hosted import answers, content, prices, samples
from apps.agents.hosted.completion import Completion, Rejected
from ctxmesh import jsontext
from ctxmesh.engine.agents.invocation import Invocation, schema_error
from ctxmesh.specs.modelroute import Provider


def complete(call: Invocation, provider: Provider) -> Completion:
    said = call.input
    if content.is_parts(said):
        said = " ".join(part.get("text", "(an image)") for part in said)
    heard = text = content.as_text(said).strip() or "(nothing)"
    schema = call.output_schema
    if schema is not None and answers.structured(text, schema)[1]:
        value = samples.sample(schema)
        if fault := schema_error(schema, value):
            raise Rejected(
                f"cannot make up a value for this schema, so give it one under examples: {fault.rstrip('.')}"
            )
        text = jsontext.dumps(value).decode()
    return Completion(text, "stop", prices.usage(provider, prices.estimate(len(heard), len(text))))
