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
              # The pipeline is on the volume, and so its state is too.
              args: [run, /srv/models/nightly.toml, --timeout, 30m, --log-format, json]
              resources:
                limits: { cpu: "4", memory: 8Gi }
              volumeMounts:
                - { name: models, mountPath: /srv/models }
          volumes:
            - name: models
              persistentVolumeClaim: { claimName: models }
