groups:
  - name: kiln
    rules:
      - alert: KilnExportIsStale
        expr: time() - kiln_last_success_timestamp_seconds > 2 * 3600
        annotations:
          summary: "{{ $labels.pipeline }} has not succeeded for two hours"
      - alert: KilnExportFails
        expr: kiln_exit_status != 0 and kiln_exit_status != 75
        annotations:
          summary: "{{ $labels.pipeline }} ended with status {{ $value }}"
      - alert: KilnHasNeverRun
        expr: absent(kiln_last_run_timestamp_seconds)
        for: 1h
        annotations:
          summary: No metrics file of kiln is being collected
