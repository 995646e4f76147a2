# Scrapes each pod. Through the Service, successive scrapes would reach different replicas' counters.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: calibrant
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: calibrant}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: calibrant, key: read-key}
