# One stream to a pod, each with its own volume, on a shared broker and InfluxDB.
# Pod somstream-N runs the stream that STREAM_N names. To add a stream, add it to the config, name it, and raise
# `replicas`. Never give a number to another stream: its volume holds the earlier one's state.
#
#   kubectl create secret generic somstream --from-literal=mqtt-password=… --from-literal=influxdb-token=… \
#     --from-literal=operator-key=…
#   kubectl apply -f somstream.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: somstream
data:
  somstream.toml: |
    data_dir = "/data"

    [mqtt]
    url = "mqtt://mosquitto:1883"
    username = "somstream"
    password_file = "/run/secrets/somstream/mqtt-password"
    operator_key_file = "/run/secrets/somstream/operator-key"

    [influxdb]
    url = "http://influxdb:8086"
    org = "coast"
    bucket = "somstream"
    token_file = "/run/secrets/somstream/influxdb-token"

    [http]
    listen = "0.0.0.0:9464"

    [streams.north]
    kind = "water"
    scale = "estuary"
    variables.chl = { unit = "ug/L" }

    [streams.south]
    kind = "water"
    scale = "estuary"
    variables.chl = { unit = "ug/L" }
---
apiVersion: v1
kind: Service
metadata:
  name: somstream
spec:
  clusterIP: None
  selector: {app: somstream}
  ports:
    - {name: http, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: somstream
spec:
  serviceName: somstream
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: somstream}
  template:
    metadata:
      labels: {app: somstream}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: somstream
          # Build the Dockerfile, push it to your registry, and name it here.
          image: somstream:0.2.0
          command:
            - sh
            - -c
            - exec somstream run /etc/somstream/somstream.toml --stream "$(printenv "STREAM_${HOSTNAME##*-}")"
          env:
            - {name: STREAM_0, value: north}
            - {name: STREAM_1, value: south}
            - {name: SOMSTREAM_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/somstream}
            - {name: secrets, mountPath: /run/secrets/somstream}
      volumes:
        - name: config
          configMap: {name: somstream}
        - name: secrets
          secret: {secretName: somstream}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
