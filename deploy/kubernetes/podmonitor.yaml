# For the Prometheus Operator. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: greenroom
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: greenroom}
  podMetricsEndpoints:
    - port: greenroom
      interval: 5s
      relabelings:
        - {action: replace, targetLabel: job, replacement: greenroom}
    - port: metrics
      interval: 5s
      authorization:
        credentials: {name: greenroom-ray-token, key: auth_token}
      relabelings:
        - {action: replace, targetLabel: job, replacement: ray}
      metricRelabelings:
        # Series of single processes would grow with the actors, and with every restart.
        - {action: drop, sourceLabels: [WorkerId, pid], regex: ".+;.*|.*;.+"}
        - {action: drop, sourceLabels: [Name, Component], regex: ".*[.]__init__.*"}
