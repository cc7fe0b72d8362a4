# kubectl apply -k deploy/kubernetes, after you have set the image, pipeline.toml and the secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - {pairs: {app.kubernetes.io/name: stream-outliers}, includeSelectors: true}
resources:
  - deployment.yaml
  - secret.yaml
  # With the Prometheus Operator, add this one. Without it, the pods' prometheus.io annotations serve.
  # - podmonitor.yaml
images:
  - {name: stream-outliers, newName: registry.example.com/stream-outliers, newTag: 0.1.0}
# The map's name holds a hash of the file, so a change of settings rolls the pods.
configMapGenerator:
  - {name: stream-outliers, files: [pipeline.toml]}
