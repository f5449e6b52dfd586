# RBAC cannot say "only what you created", so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-remote-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [namespaces], operations: ["*"]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [serviceaccounts/token], operations: [CREATE]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: ["*"], resources: [rolebindings], operations: ["*"]}
      - {apiGroups: [nodeimage.dev], apiVersions: ["*"], resources: [imagecaches], operations: ["*"]}
  matchConditions:
    - name: is-a-remote-node
      expression: request.userInfo.username.startsWith('system:serviceaccount:nodeimage-remote:')
  variables:
    - name: owned
      expression: >-
        request.resource.resource == 'serviceaccounts' ? [] :
        request.resource.resource == 'rolebindings' ? [dyn(namespaceObject)] : [dyn(object), dyn(oldObject)]
  validations:
    - expression: >-
        variables.owned.all(it, it == null || has(it.metadata.annotations) &&
        'nodeimage.dev/created-by' in it.metadata.annotations &&
        it.metadata.annotations['nodeimage.dev/created-by'] == request.userInfo.username)
      reason: Forbidden
      message: a remote node may write only to namespaces and ImageCaches that it created
    - expression: >-
        request.resource.resource != 'serviceaccounts' ||
        request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':' + request.name
      reason: Forbidden
      message: a remote node may ask only for its own token
    # Other labels and annotations could lower the namespace's pod security, or take it out of a webhook's reach.
    - expression: >-
        request.resource.resource != 'namespaces' || request.operation != 'CREATE' ||
        object.metadata.name.matches('-[0-9a-f]{8,16}$') &&
        object.metadata.labels.all(key, key.startsWith('nodeimage.dev/') || key == 'kubernetes.io/metadata.name') &&
        object.metadata.annotations.all(key, key.startsWith('nodeimage.dev/'))
      reason: Forbidden
      message: a remote node's namespace ends in a hash, and has only nodeimage.dev labels and annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-remote-node
spec:
  policyName: nodeimage-remote-node
  validationActions: [Deny]
