from apps.registry.catalog import Catalog
from apps.registry.specs.guardrail import GuardrailPolicySpec
from apps.registry.verdicts import Verdict
from ctxmesh.errors import Fault
from ctxmesh.guardrails import pattern_fault


def check_guardrail_policy(name: str, spec: GuardrailPolicySpec, catalog: Catalog) -> Verdict:
    return Verdict(
        [
            Fault(("spec", "patternDenylist", index, "pattern"), fault)
            for index, rule in enumerate(spec.pattern_denylist)
            if (fault := pattern_fault(rule.pattern))
        ]
    )
