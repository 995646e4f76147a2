# Needs the secret `calibrant`: see docs/operations.md. Add pod-monitor.yaml if the cluster runs Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, models.yaml]
images:
  - {name: calibrant, newName: registry.example.com/calibrant, newTag: 0.1.0}
