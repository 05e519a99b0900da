# Ray's own ports run code for whoever holds Ray's token, so only Rayloom's pods and the KubeRay
# operator may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rayloom
spec:
  podSelector:
    matchLabels: {app: rayloom}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: rayloom}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: dashboard
    # Any pod may reach the API's port, as the API itself asks for a key.
    - ports:
        - port: serve
