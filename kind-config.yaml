# The cluster that `make up` starts. The lab reads each node's role, the Kubernetes version in a
# node's image tag (kindest/node:v1.33.4), and networking.ipFamily.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - role: control-plane
  - role: control-plane
  - role: worker
  - role: worker
