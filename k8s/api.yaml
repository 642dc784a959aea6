apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctxmesh-api
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
      terminationGracePeriodSeconds: 330  # a hop that it relays may take its callee's timeoutSeconds (300)
      automountServiceAccountToken: false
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
        - name: api
          args: [serve, --host, "", --port, "8000"]  # every address, of both IP families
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
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /api/health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:  # not /api/health: a restart would not bring the database back
            tcpSocket: {port: http}
          lifecycle:
            preStop:  # requests still arrive until the Service has dropped the pod
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: ctxmesh-api
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
spec:
  selector: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ctxmesh-api
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: api}
