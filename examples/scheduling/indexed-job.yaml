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
            - /etc/kiln/sweep.toml
            - --set=root=s3://models
            - --state-dir=s3://models/state
            - --shard=$(SHARD)/8
            - --report=s3://models/reports/sweep-$(SHARD).json
            - --log-format=json
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          envFrom:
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
