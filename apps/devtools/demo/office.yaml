# The demo adds an AgentDeployment for each agent of agents.py, at the address where it serves them.
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: office}
spec:
  memberSelector: {matchLabels: {registry: office}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: Workflow
metadata: {name: expense-claim}
spec:
  registryRef: office
  description: Totals a claim in euros, pays a small one and audits a large one.
  inputSchema: {type: object, properties: {text: {type: string}}, required: [text]}
  budget: {maxTotalSpawns: 50}
  steps:
    - name: read
      agentRef: reader
      outputSchema: {type: object, properties: {expenses: {type: array}}}
      next: convert-all

    - name: convert-all
      map: {over: steps.read.output.expenses, do: convert, parallelism: 2, join: total}
    - name: convert
      agentRef: converter
      outputSchema: &euros {type: object, properties: {euros: {type: number}}}

    - name: total
      agentRef: adder
      input:
        parts: steps["convert-all"].output
      outputSchema: *euros
      branches:
        - when: steps.total.output.euros > 500
          to: audit
      default: pay

    - name: audit
      agentRef: auditor
      input:
        euros: steps.total.output.euros
      next: pay
      catch:
        - errors: [tool_error, timeout]
          next: hold

    - name: pay
      agentRef: clerk
      input: {outcome: '"paid"', euros: steps.total.output.euros, reason: '"The claim is in order."'}
    - name: hold
      agentRef: clerk
      input: {outcome: '"held"', euros: steps.total.output.euros, reason: error.message}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentTeam
metadata: {name: help-desk}
spec:
  registryRef: office
  supervisor: {agentRef: front-desk, delegateTo: [policy], transferTo: [payroll]}
  roster:
    - {name: policy, agentRef: policy, description: Knows the spending limits}
    - {name: payroll, agentRef: payroll, description: Answers for payments}
