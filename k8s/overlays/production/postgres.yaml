# Rayloom's database, as one pod with a volume. Known keys and models serve on while it restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rayloom-postgres
spec:
  serviceName: rayloom-postgres
  selector:
    matchLabels: {app: rayloom-postgres}
  template:
    metadata:
      labels: {app: rayloom-postgres}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17-bookworm
          env:
            - {name: POSTGRES_USER, value: rayloom}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: rayloom, key: postgres-password}
            # PostgreSQL must own an empty folder, which the root of a volume is not.
            - {name: PGDATA, value: /var/lib/postgresql/data/rayloom}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=rayloom]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: postgres, containerPort: 5432}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: rayloom-postgres
spec:
  selector: {app: rayloom-postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rayloom-postgres
spec:
  podSelector:
    matchLabels: {app: rayloom-postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: rayloom, role: head}
      ports:
        - port: postgres
