apiVersion: 1
datasources:
  - name: somstream
    uid: somstream
    type: influxdb
    access: proxy
    url: http://influxdb:8086
    isDefault: true
    user: grafana
    jsonData:
      dbName: somstream
    secureJsonData:
      password: $INFLUXDB_READ_PASSWORD
