# Every replica must see the same model folders: a calibration is applied only to the weights it was fitted for.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: calibrant-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
