# One writer every quarter of an hour. See docs/running.md.
apiVersion: batch/v1
kind: CronJob
metadata: {name: skippr}
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          securityContext: {runAsNonRoot: true, fsGroup: 10001}
          containers:
            - name: skipprd
              image: skipprd
              args: [sync, --once, --storage-mode, s3, --wal-storage, s3]
              envFrom:
                - secretRef: {name: skippr}
              resources:
                requests: {cpu: "1", memory: 512Mi}
                limits: {memory: 2Gi}
              volumeMounts:
                - {name: scratch, mountPath: /project}
                - {name: config, mountPath: /project/skippr.yml, subPath: skippr.yml}
          volumes:
            - {name: scratch, emptyDir: {}}
            - {name: config, configMap: {name: skippr}}
