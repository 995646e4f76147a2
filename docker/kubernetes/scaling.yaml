apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: calibrant
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: calibrant}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # One worker's event loop can use one core, which is what a pod requests.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: calibrant
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: calibrant}
