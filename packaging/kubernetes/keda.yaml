# Adds nodes to fatwood.yaml while the pipeline "support" lags. Apply it only once the secret "fatwood" has a join
# token: without one, each new pod founds a cluster of its own.

apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fatwood
spec:
  scaleTargetRef: { kind: StatefulSet, name: fatwood }
  minReplicaCount: 3
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A new node helps only once it has the model and its share of the log, so let each arrive before the next.
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
            - { type: Pods, value: 1, periodSeconds: 300 }
        # A node holds replicas, and must hand them on with `fatwood cluster remove` before its pod goes.
        scaleDown:
          selectPolicy: Disabled
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: fatwood.default.svc:9092
        # A pipeline's progress shows as this group's offsets.
        consumerGroup: fatwood.support
        topic: questions
        # The records that may wait for each node.
        lagThreshold: "1000"
        offsetResetPolicy: earliest
        # More nodes would not help a pipeline that is paused.
        excludePersistentLag: "true"
