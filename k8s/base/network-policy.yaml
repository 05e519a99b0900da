# Ray's own ports run code for whoever holds its token, so only Ray's pods and the operator reach them.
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
    # The API, which needs a key, is open to all.
    - ports:
        - port: serve
