apiVersion: 1
providers:
  - name: slotwise
    type: file
    options:
      path: /etc/grafana/dashboards
