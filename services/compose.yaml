# One machine: Mosquitto, somstream, InfluxDB and Grafana. Copy env.example to .env, fill it in, then:
#   docker compose up --build --detach
services:
  mosquitto:
    image: eclipse-mosquitto:2.0
    restart: unless-stopped
    entrypoint: [sh, /mosquitto/config/start.sh]
    environment:
      DAEMON_PASSWORD: ${DAEMON_PASSWORD:?set it in .env}
      OPERATOR_PASSWORD: ${OPERATOR_PASSWORD:?set it in .env}
      VIEWER_PASSWORD: ${VIEWER_PASSWORD:?set it in .env}
      BUOY_LOGINS: ${BUOY_LOGINS:-}
    ports: ["${MQTT_LISTEN:-127.0.0.1:1883}:1883"]
    volumes:
      - ./mosquitto:/mosquitto/config:ro
      - mosquitto:/mosquitto/data

  somstream:
    build: ..
    restart: unless-stopped
    depends_on: [mosquitto, influxdb]
    stop_grace_period: 30s
    environment:
      DAEMON_PASSWORD: ${DAEMON_PASSWORD:?set it in .env}
      INFLUXDB_WRITE_PASSWORD: ${INFLUXDB_WRITE_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/-/healthy')"]
    volumes:
      - ./somstream.toml:/etc/somstream/somstream.toml:ro
      - somstream:/data

  influxdb:
    image: influxdb:1.8
    restart: unless-stopped
    environment:
      INFLUXDB_DB: somstream
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_ADMIN_USER: admin
      INFLUXDB_ADMIN_PASSWORD: ${INFLUXDB_ADMIN_PASSWORD:?set it in .env}
      INFLUXDB_WRITE_USER: somstream
      INFLUXDB_WRITE_USER_PASSWORD: ${INFLUXDB_WRITE_PASSWORD:?set it in .env}
      INFLUXDB_READ_USER: grafana
      INFLUXDB_READ_USER_PASSWORD: ${INFLUXDB_READ_PASSWORD:?set it in .env}
    volumes:
      - influxdb:/var/lib/influxdb

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    depends_on: [influxdb]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      INFLUXDB_READ_PASSWORD: ${INFLUXDB_READ_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/somstream.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/somstream.yaml:ro
      - ./grafana/water.json:/etc/grafana/dashboards/water.json:ro
      - grafana:/var/lib/grafana

volumes:
  mosquitto:
  somstream:
  influxdb:
  grafana:
