apiVersion: v1
kind: Service
metadata:
  name: calibrant
spec:
  selector: {app.kubernetes.io/name: calibrant}
  ports:
    - {name: http, port: 8000, targetPort: http}
