# One copy is enough, since runs do not wait for it. More may run: they take turns at each namespace.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctxmesh-sync
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: sync}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: sync}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: sync}
      annotations: {agents.ctxmesh.ai/launcher-image: "ctxmesh:0.1.0"}
    spec:
      serviceAccountName: ctxmesh-sync
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      initContainers:
        - name: schema  # fails, and is started again, until the migration job has run
          args: [migrate, --check]
          image: ctxmesh:0.1.0
          envFrom:
            - configMapRef: {name: ctxmesh}
            - secretRef: {name: ctxmesh}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
      containers:
        - name: sync
          args: [sync_policies, --watch, --health-port, "8001"]
          image: ctxmesh:0.1.0
          envFrom:
            - configMapRef: {name: ctxmesh}
            - secretRef: {name: ctxmesh}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          env:
            - name: PLATFORM_IMAGE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['agents.ctxmesh.ai/launcher-image']"}
            - {name: CTXMESH_KUBE_LAUNCHER_IMAGE, value: $(PLATFORM_IMAGE)}  # a plain value, which a patch can replace
            - name: CTXMESH_KUBE_PLATFORM_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
          ports:
            - {name: health, containerPort: 8001}
          startupProbe:
            tcpSocket: {port: health}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            tcpSocket: {port: health}
          livenessProbe:
            httpGet: {path: /, port: health}
            timeoutSeconds: 10
