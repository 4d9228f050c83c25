apiVersion: batch/v1
kind: CronJob
metadata:
  name: kiln-export
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      podFailurePolicy:
        rules:
          # Another attempt would fail alike. Status 75 and a lost pod are tried again.
          - action: FailJob
            onExitCodes: { operator: In, values: [1, 2, 3] }
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: kiln
              image: torchkiln
              args:
                - run
                - /etc/kiln/nightly.toml
                - --set=root=s3://models
                - --state-dir=s3://models/state
                - --report=s3://models/reports/nightly.json
                - --timeout=30m
                - --log-format=json
              envFrom:
                # AWS_REGION and the keys, unless the service account has a role; AWS_ENDPOINT_URL for another store.
                - secretRef: { name: kiln-s3 }
              resources:
                limits: { cpu: "4", memory: 8Gi }
              volumeMounts:
                - { name: pipelines, mountPath: /etc/kiln }
                - { name: scratch, mountPath: /tmp }
          volumes:
            - name: pipelines
              configMap: { name: kiln-pipelines }
            - name: scratch
              emptyDir: {}
