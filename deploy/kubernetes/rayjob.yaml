# One run on a cluster of its own, for KubeRay 1.6 or later. Set the images and the bucket first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: greenroom
spec:
  # The run folder dies with the head's pod. Each retry gets a new cluster, and goes on from the mirror.
  entrypoint: >-
    greenroom train --env CartPole-v1 --address auto --device gpu --actors 16
    --run-dir runs/cartpole --mirror s3://my-bucket/cartpole --auto-resume
    --metrics-host 0.0.0.0 --metrics-port 9464
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token, secretName: greenroom-ray-token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0}
      template:
        metadata: &metadata
          labels: {app.kubernetes.io/part-of: greenroom}
        spec:
          securityContext: &pod-security
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: registry.example.com/greenroom:cpu
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              # Only the head writes the mirror. With workload identity, leave this secret out.
              envFrom:
                - secretRef: {name: greenroom-storage, optional: true}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                - {name: greenroom, containerPort: 9464}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        # The learner asks Ray only for the GPU, so with no CPU on offer it has the pod to itself.
        rayStartParams: {num-cpus: "0"}
        template:
          metadata: *metadata
          spec:
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: learner
                image: registry.example.com/greenroom:gpu
                securityContext: *container-security
                ports: &worker-ports
                  - {name: metrics, containerPort: 8080}
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
      - groupName: actors
        replicas: 4
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          metadata: *metadata
          spec:
            securityContext: *pod-security
            containers:
              - name: actors
                image: registry.example.com/greenroom:cpu
                securityContext: *container-security
                ports: *worker-ports
                resources:
                  limits: {cpu: "4", memory: 8Gi}
  # KubeRay's own has no security context, so a restricted namespace would refuse it.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: *pod-security
      containers:
        - name: ray-job-submitter
          image: registry.example.com/greenroom:cpu
          securityContext: *container-security
          resources:
            limits: {cpu: "1", memory: 1Gi}
