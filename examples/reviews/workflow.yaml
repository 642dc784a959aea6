apiVersion: agents.ctxmesh.ai/v1beta1
kind: Workflow
metadata: {name: answer-review}
spec:
  registryRef: shop
  inputSchema:
    type: object
    properties: {author: {type: string}, text: {type: string}}
    required: [author, text]
  steps:
    - name: read
      agentRef: reader
      outputSchema:
        type: object
        properties: {mood: {type: string}, complaints: {type: array}}
      branches:
        - when: steps.read.output.mood == "unhappy"
          to: refund
      default: thank
    - name: thank
      agentRef: thanker
    - name: refund
      agentRef: refunder
      approval: true
      input:
        author: input.author
        about: steps.read.output.complaints
