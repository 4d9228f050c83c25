apiVersion: batch/v1
kind: Job
metadata:
  name: kiln-sweep
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: kiln
          image: torchkiln
          args:
            - run
            - /srv/models/sweep.toml
            - --shard=$(SHARD)/8
            - --report=/srv/models/reports/$(SHARD).json
            - --log-format=json
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            limits: { cpu: "4", memory: 8Gi }
          volumeMounts:
            - { name: models, mountPath: /srv/models }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: models }
