# The kubelet probes an API server anonymously, and so does each node's proxy. Kubernetes' own binding for
# that, system:public-info-viewer, is one that hardening guides remove.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootstrap-health
  labels: {app.kubernetes.io/managed-by: bootstrap}
rules:
  - {nonResourceURLs: [/healthz, /livez, /readyz], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootstrap-health
  labels: {app.kubernetes.io/managed-by: bootstrap}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootstrap-health}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:unauthenticated}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:authenticated}
---
# Earlier releases of kubeadm let the API server reach kubelets only through kubeadm:cluster-admins, so that
# locking the administrators' kubeconfigs out would break logs and exec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootstrap-kubelet-client
  labels: {app.kubernetes.io/managed-by: bootstrap}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: system:kubelet-api-admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: kube-apiserver-kubelet-client}
---
# The group of `bootstrap kubeconfig --role view`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootstrap:viewers
  labels: {app.kubernetes.io/managed-by: bootstrap}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "bootstrap:viewers"}
---
# kubeadm reads this ConfigMap with the kubelet's credential when it joins a node, and keeps trying for a while if it
# may not. A kubelet can read it anyway once kube-proxy runs on its node.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bootstrap-joins
  namespace: kube-system
  labels: {app.kubernetes.io/managed-by: bootstrap}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-proxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# A kubelet's certificate says when its host was admitted, and the controller manager would renew it without that. The
# agents answer these requests, and approve one only once it has its certificate.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootstrap-kubelet-renewal
  labels: {app.kubernetes.io/managed-by: bootstrap}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [certificates.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [certificatesigningrequests/approval], scope: "*"}
  matchConditions:
    - name: admitted-kubelet
      expression: >-
        object.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet' && object.spec.username.startsWith('system:node:') &&
        object.spec.groups.exists(g, g.startsWith('bootstrap:admitted:'))
  validations:
    - expression: has(object.status.certificate) || !has(object.status.conditions) || !object.status.conditions.exists(c, c.type == 'Approved')
      message: the masters' agents renew this certificate; if none does, `bootstrap status` says why
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootstrap-kubelet-renewal
  labels: {app.kubernetes.io/managed-by: bootstrap}
spec:
  policyName: bootstrap-kubelet-renewal
  validationActions: [Deny]
