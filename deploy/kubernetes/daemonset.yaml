# Heaps never leave a host, so each node has a daemon, and pods reach it through a host directory.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gcoffloadd
spec:
  selector:
    matchLabels: {app: gcoffloadd}
  template:
    metadata:
      labels: {app: gcoffloadd}
    spec:
      automountServiceAccountToken: false
      # The kernel gives a peer's pid only within the asker's namespace: without this, all are 0.
      hostPID: true
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: own-socket-directory
          image: localhost/gcoffload
          imagePullPolicy: IfNotPresent
          command: [chown, "4242:4242", /run/gcoffload]
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: sockets, mountPath: /run/gcoffload}
      containers:
        - name: gcoffloadd
          image: localhost/gcoffload
          imagePullPolicy: IfNotPresent
          args: [--threads, "2", --metrics, "0.0.0.0:9464"]
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            # For a node of 4 vCPUs. No CPU limit: a throttled daemon lengthens every VM's pause.
            requests: {cpu: "1", memory: 256Mi}
            # On GPU nodes, add  limits: {nvidia.com/gpu: 1}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 6
          volumeMounts:
            - {name: sockets, mountPath: /run/gcoffload}
      volumes:
        - name: sockets
          hostPath: {path: /run/gcoffload, type: DirectoryOrCreate}
