# Where Ray's head keeps its state. Whoever can write here can run code in the cluster.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rayloom-redis
spec:
  serviceName: rayloom-redis
  selector:
    matchLabels: {app: rayloom-redis}
  template:
    metadata:
      labels: {app: rayloom-redis}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-bookworm
          # Each write is on disk before Ray hears of it, so a restart of this pod loses nothing.
          args:
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --requirepass
            - $(REDIS_PASSWORD)
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: rayloom, key: redis-password}
          volumeMounts:
            - {name: data, mountPath: /data}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: redis, containerPort: 6379}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: rayloom-redis
spec:
  selector: {app: rayloom-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rayloom-redis
spec:
  podSelector:
    matchLabels: {app: rayloom-redis}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: rayloom, role: head}
      ports:
        - port: redis
