# A sweep as a KubeRay job:  kubectl apply -f kuberay-job.yaml
#
# It needs an image with collectgame[cluster], and a ReadWriteMany volume claim called
# collectgame-work that holds sweep.yaml. The results go to that volume.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: collectgame-sweep
spec:
  entrypoint: >-
    rllib train file /mnt/work/sweep.yaml --ray-address auto
    --storage-path /mnt/work/results --resume
  backoffLimit: 3 # Each new attempt resumes the run.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # Trials stay off the head.
      template: &pod
        spec:
          containers:
            - name: ray
              image: YOUR_IMAGE
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts:
                - {name: work, mountPath: /mnt/work}
          volumes:
            - name: work
              persistentVolumeClaim: {claimName: collectgame-work}
    workerGroupSpecs:
      - groupName: trials
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template: *pod
