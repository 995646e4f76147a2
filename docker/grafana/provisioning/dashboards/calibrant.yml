apiVersion: 1
providers:
  - name: calibrant
    type: file
    options:
      path: /etc/grafana/dashboards
