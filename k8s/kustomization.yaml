# The platform, without PostgreSQL, Redis or the Secret that names them. docs/deploying.md builds an overlay on it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/agentdeployments.yaml
  - crds/agentregistries.yaml
  - crds/agentteams.yaml
  - crds/guardrailpolicies.yaml
  - crds/modelroutes.yaml
  - crds/tenants.yaml
  - crds/workflows.yaml
  - namespace.yaml
  - migrate.yaml
  - api.yaml
  - worker.yaml
  - sync.yaml
  - sync-access.yaml
  - sync-admission.yaml
configMapGenerator:
  - name: ctxmesh
    namespace: ctxmesh
    literals:
      - CTXMESH_URL=http://ctxmesh-api.ctxmesh.svc:8000
      - CTXMESH_KUBE_NAMESPACES=*
      - CTXMESH_SECRETS_DIR=/run/secrets/ctxmesh
configurations:
  - images.conf
