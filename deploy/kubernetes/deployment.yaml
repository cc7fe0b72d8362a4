# The state lives in Kafka, so the pods need no volume. Replicas past the number of partitions stand by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-outliers
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: stream-outliers}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-outliers}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: stream-outliers
          args: [run, /etc/stream-outliers/pipeline.toml]
          ports:
            - {name: web, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            failureThreshold: 60
          # It fails when the work is stuck, and not when Kafka is away: a restart would not help that.
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/stream-outliers, readOnly: true}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: stream-outliers}}
        - {name: kafka, secret: {secretName: stream-outliers-kafka, defaultMode: 288}} # 0440
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
