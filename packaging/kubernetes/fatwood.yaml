# Fatwood as a StatefulSet. It starts with one pod, which founds the cluster. keda.yaml grows it from there.

apiVersion: v1
kind: ConfigMap
metadata:
  name: fatwood
data:
  manifest.toml: |
    # A partition is worked by one node, so this many nodes can share the pipeline.
    [topics.questions]
    partitions = 12

    [models.chat]
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"

    [pipelines.support]
    input = "questions"
    output = "answers"
    model = "chat"
    format = "text"
---
apiVersion: v1
kind: Service
metadata:
  name: fatwood
spec:
  selector: { app: fatwood }
  clusterIP: None
  # A node is ready only once it has found the others, so their names must resolve before that.
  publishNotReadyAddresses: true
  ports:
    - { name: kafka, port: 9092 }
    - { name: http, port: 8092 }
    - { name: peer, port: 7092, protocol: UDP }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fatwood
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: fatwood }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fatwood
spec:
  serviceName: fatwood
  # After an outage, no node is ready until a majority is back, so none can be waited for.
  podManagementPolicy: Parallel
  # Time for a restarted node to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: { app: fatwood }
  template:
    metadata:
      labels: { app: fatwood }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: fatwood
          image: fatwood # The name that you pushed the image under.
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: FATWOOD_PEER, value: "0.0.0.0:7092" }
            # Kafka and HTTP are advertised under the same name.
            - { name: FATWOOD_ADVERTISE_PEER, value: "$(POD).fatwood.$(NAMESPACE).svc:7092" }
            - { name: FATWOOD_APPLY, value: /etc/fatwood/kubernetes/manifest.toml }
            # Any pod that can connect may read, write and delete, so add a NetworkPolicy.
            - { name: FATWOOD_ALLOW_ANONYMOUS, value: "true" }
            - { name: FATWOOD_JOIN, valueFrom: { secretKeyRef: { name: fatwood, key: token, optional: true } } }
          readinessProbe:
            httpGet: { path: /health/ready, port: 8092 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/fatwood }
            - { name: manifest, mountPath: /etc/fatwood/kubernetes }
      volumes:
        - { name: manifest, configMap: { name: fatwood } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
