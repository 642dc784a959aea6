# Three reviewers read each document side by side, a writer and a critic agree on a summary, and its owner edits it.
# A document that fails is reported, and does not lose the others.
apiVersion: agents.ctxmesh.ai/v1beta1
kind: Workflow
metadata: {name: review-documents}
spec:
  registryRef: reviewers
  inputSchema:
    type: object
    properties: {documents: {type: array, items: {type: string}}}
    required: [documents]
  budget: {maxTotalSpawns: 200}
  output:
    summaries: steps.each.output.filter(it, has(it.output)).map(it, it.output.text)
    failures: steps.each.output.filter(it, has(it.error)).map(it, it.error.message)
  steps:
    - name: each
      map: {over: input.documents, as: document, do: reviews, parallelism: 4, completion: settled}
    - name: reviews
      parallel: {do: [legal, security, style], join: findings}
    - {name: legal, agentRef: lawyer, outputSchema: &notes {type: array, items: {type: string}}}
    - {name: security, agentRef: scanner, outputSchema: *notes}
    - {name: style, agentRef: stylist, outputSchema: *notes}
    - name: findings
      value: steps.legal.output + steps.security.output + steps.style.output
      next: polish
    - name: polish
      loop: {do: write, until: size(steps.critique.output) == 0, maxIterations: 3, then: edit}
    - name: write
      agentRef: writer
      input:
        findings: steps.findings.output
        objections: "has(steps.critique) ? steps.critique.output : []"
      outputSchema: {type: string}
      next: critique
    - {name: critique, agentRef: critic, input: {summary: steps.write.output}, outputSchema: *notes}
    - name: edit
      ask: {prompt: Check the summary, by: owner}
      input: {text: steps.write.output}
      outputSchema: {type: object, properties: {text: {type: string}}, required: [text]}
