# An autoscaling cluster for KubeRay 1.6 or later. Put your registry in place of REGISTRY, and create the
# Secrets `fewseg-tracking` and `fewseg-s3` first. See docs/deploy.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: fewseg
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token} # The operator draws the token.
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"} # It keeps the runs and their checkpoints, and trains nothing.
    template:
      spec:
        restartPolicy: Never
        securityContext: &pod
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: REGISTRY/fewseg:0.3.0
            securityContext: &container
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            envFrom:
              - secretRef: {name: fewseg-s3}
              - secretRef: {name: fewseg-tracking} # Only the head talks to MLflow.
            env: # What the workers below add up to, so that a job that could never fit is refused.
              - {name: FEWSEG_CLUSTER_GPUS, value: "8"}
              - {name: FEWSEG_CLUSTER_CPUS, value: "48"}
            resources:
              limits: {cpu: "4", memory: 32Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: REGISTRY/fewseg:0.3.0
              securityContext: *container
              envFrom:
                - secretRef: {name: fewseg-s3}
              resources:
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
---
# Only the cluster's own pods reach it. People come in by `kubectl port-forward`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fewseg
spec:
  podSelector:
    matchLabels: {ray.io/cluster: fewseg}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: fewseg}
