# An Argo CD application that warms its image before each sync.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop
resources: [deployment.yaml, warm.yaml]
images:
  - {name: api, newName: registry.example.com/shop/api, newTag: v1}
  - {name: nodeimage, newName: registry.example.com/nodeimage, newTag: 0.2.0}
# This runs after `images`, so keep both in the same file: in the overlay, if you have one.
replacements:
  - source: {kind: Deployment, name: api, fieldPath: spec.template.spec.containers.0.image}
    targets:
      - select: {kind: Job, name: warm}
        fieldPaths: [spec.template.spec.containers.0.args.1]
