# A Java pod. Add the marked parts to your own; its image needs glibc 2.28 or later.
apiVersion: v1
kind: Pod
metadata:
  name: your-app
spec:
  securityContext:
    runAsUser: 1000
    supplementalGroups: [4242] # add: the daemon's group
  initContainers: # add
    - name: copy-agent
      image: localhost/gcoffload
      imagePullPolicy: IfNotPresent
      command: [cp, /usr/lib/libgcoffload-hotspot.so, /opt/gcoffload]
      volumeMounts:
        - {name: gcoffload-agent, mountPath: /opt/gcoffload}
  containers:
    - name: java
      image: localhost/your-app
      imagePullPolicy: IfNotPresent
      resources:
        limits: {memory: 2Gi}
      env: # add
        - {name: JAVA_TOOL_OPTIONS, value: "-agentpath:/opt/gcoffload/libgcoffload-hotspot.so"}
      volumeMounts: # add
        - {name: gcoffload-agent, mountPath: /opt/gcoffload, readOnly: true}
        - {name: gcoffload-sockets, mountPath: /run/gcoffload, readOnly: true}
  volumes: # add
    - name: gcoffload-agent
      emptyDir: {}
    - name: gcoffload-sockets # created if need be, so that the pod never waits for the daemon
      hostPath: {path: /run/gcoffload, type: DirectoryOrCreate}
