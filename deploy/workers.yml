# A backfill by four workers. The number stands three times. See docs/running.md.
apiVersion: batch/v1
kind: Job
metadata: {name: skippr-workers}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 12
  podReplacementPolicy: Failed
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: skipprd
          image: skipprd
          args: [sync, --once, --wal-storage, clustered, --worker, "$(INDEX)/4"]
          envFrom:
            - secretRef: {name: skippr}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: scratch, mountPath: /project}
            - {name: config, mountPath: /project/skippr.yml, subPath: skippr.yml}
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: config, configMap: {name: skippr}}
