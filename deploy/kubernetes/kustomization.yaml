# First: kubectl create secret generic cpstream-redis --from-literal=url=redis://...
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - serve.yaml
  - service.yaml
# The name stays the same, so the running pods get an edited file and reload it.
# Run `cpstream check --config cpstream.toml` before you apply: a new pod can't start on a bad file.
configMapGenerator:
  - name: cpstream
    files: [cpstream.toml]
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: cpstream
images:
  - name: cpstream
    newName: cpstream  # where you pushed the image that deploy/Dockerfile builds
    newTag: 0.4.0
