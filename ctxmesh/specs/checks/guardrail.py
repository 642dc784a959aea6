"""This module checks that a GuardrailPolicy's patterns compile."""

from ctxmesh.errors import Fault
from ctxmesh.matching import pattern_fault
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.guardrail import GuardrailPolicySpec
from ctxmesh.specs.verdicts import Verdict


def check_guardrail_policy(name: str, spec: GuardrailPolicySpec, catalog: Catalog) -> Verdict:
    return Verdict(
        [
            Fault(("spec", "patternDenylist", index, "pattern"), fault)
            for index, rule in enumerate(spec.pattern_denylist)
            if (fault := pattern_fault(rule.pattern))
        ]
    )
