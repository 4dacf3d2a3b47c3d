apiVersion: 1
providers:
  - name: somstream
    type: file
    options:
      path: /etc/grafana/dashboards
