# A placeholder. Make the real one with your secret store, and take this file out of kustomization.yaml.
apiVersion: v1
kind: Secret
metadata:
  name: stream-outliers-kafka
stringData:
  password: replace-me
