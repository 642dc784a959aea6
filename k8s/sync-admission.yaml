# RBAC cannot say "only your own objects" or "only harmless pods", and whoever may create any Deployment may read any
# Secret. This holds the sync job's account to what the job does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: ctxmesh-sync}
spec:
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: ["", agents.ctxmesh.ai, apps, autoscaling, networking.k8s.io, projectcalico.org]
        apiVersions: ["*"]
        resources: ["*"]
        scope: "*"
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: sync-job
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:ctxmesh-sync$')
  variables:
    - name: pods
      expression: "object != null && request.kind.kind == 'Deployment' ? [object.spec.template.spec] : []"
  validations:
    - message: The sync job may write only objects that are labelled as its own.
      expression: >-
        [object, oldObject].all(each, each == null ||
          has(each.metadata.labels) && 'agents.ctxmesh.ai/managed-by' in each.metadata.labels)
    - message: An agent's pod gets no service account, no volume and no Secret but ctxmesh-env-*.
      expression: >-
        variables.pods.all(pod,
          pod.?automountServiceAccountToken.orValue(true) == false &&
          pod.?serviceAccountName.orValue('') == '' &&
          !has(pod.imagePullSecrets) &&
          pod.?volumes.orValue([]).all(volume, has(volume.emptyDir)) &&
          (pod.containers + pod.?initContainers.orValue([])).all(container,
            container.?env.orValue([]).all(each, !has(each.valueFrom)) &&
            container.?envFrom.orValue([]).all(each, each.?secretRef.name.orValue('').startsWith('ctxmesh-env-'))))
    - message: An agent's pod gets no privileges and nothing of its node.
      expression: >-
        variables.pods.all(pod,
          !has(pod.hostNetwork) && !has(pod.hostPID) && !has(pod.hostIPC) &&
          (pod.containers + pod.?initContainers.orValue([])).all(container,
            container.?securityContext.allowPrivilegeEscalation.orValue(true) == false &&
            !has(container.securityContext.privileged) && !container.?securityContext.capabilities.add.hasValue() &&
            container.?ports.orValue([]).all(port, !has(port.hostPort))))
    - message: An agent's Service stays inside the cluster.
      expression: >-
        object == null || request.kind.kind != 'Service' ||
        object.spec.type == 'ClusterIP' && !has(object.spec.externalIPs)
    - message: The sync job may create no tier but its own.
      expression: request.kind.kind != 'Tier' || request.name == 'ctxmesh-agents'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: ctxmesh-sync}
spec:
  policyName: ctxmesh-sync
  validationActions: [Deny]
