apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibrant
spec:
  # No `replicas`: the autoscaler owns it, and each apply would reset it.
  selector:
    matchLabels: {app.kubernetes.io/name: calibrant}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: calibrant}
    spec:
      # Otherwise the Service of the same name sets CALIBRANT_PORT=tcp://..., which the service would read as its port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: calibrant}
      containers:
        - name: calibrant
          image: calibrant
          ports:
            - {name: http, containerPort: 8000}
          env:
            # Named one by one, so that a missing store stops the pod instead of leaving each replica its own SQLite.
            - name: CALIBRANT_STORE
              valueFrom: {secretKeyRef: {name: calibrant, key: store}}
            - name: CALIBRANT_API_KEY
              valueFrom: {secretKeyRef: {name: calibrant, key: api-key}}
            - name: CALIBRANT_READ_KEY
              valueFrom: {secretKeyRef: {name: calibrant, key: read-key}}
            # The default counts the node's cores, not the pod's share.
            - {name: CALIBRANT_FIT_THREADS, value: "1"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 10Gi}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Load balancers learn of a stopping pod a moment late. It serves until they have, and then drains.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /data/models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: calibrant-models, readOnly: true}
        - name: tmp
          emptyDir: {}
