# A team with no code of its own. Put the address and the name of your model in the ModelRoute: any server that
# speaks OpenAI's chat API will do, with a model that can call tools. Then:
#
#   ctxmesh apply -f examples/hosted-team
#   ctxmesh chat team/travel-desk
apiVersion: agents.ctxmesh.ai/v1beta1
kind: ModelRoute
metadata: {name: default}
spec:
  providers:
    - apiBase: http://127.0.0.1:8081/v1
      model: your-model
      # For an API key, name a file: with `ctxmesh dev`, this one is .ctxmesh/secrets/default/model-key.
      # secretRef: model-key
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: travel}
spec:
  memberSelector: {matchLabels: {registry: travel}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: concierge, labels: {registry: travel}}
spec:
  role: orchestrator
  model:
    routeRef: default
    instructions: >-
      You greet travellers. For a question about a place, ask the guide and pass on what it says.
      When someone wants a trip planned, hand the conversation to the planner.
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: guide, labels: {registry: travel}}
spec:
  model:
    routeRef: default
    instructions: You answer one question about a place, in at most three sentences.
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: planner, labels: {registry: travel}}
spec:
  model:
    routeRef: default
    instructions: You plan a trip with the traveller, day by day. Ask the guide when you need facts about a place.
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentTeam
metadata: {name: travel-desk}
spec:
  registryRef: travel
  supervisor: {agentRef: concierge, delegateTo: [guide], transferTo: [planner]}
  roster:
    - {name: guide, agentRef: guide, description: "Knows places, their sights and their seasons"}
    - {name: planner, agentRef: planner, description: Plans whole trips, delegateTo: [guide]}
