apiVersion: 1
providers:
  - name: fedtaste
    type: file
    options: {path: /etc/grafana/dashboards}
