# Prometheus alert rules. They expect a scrape job named condor-archiver.
groups:
  - name: condor-archiver
    rules:
      - alert: CondorArchiverDown
        expr: up{job="condor-archiver"} == 0 or absent(up{job="condor-archiver"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: condor-archiver does not answer
          description: Jobs are safe only as long as the schedds' history lasts. See `journalctl -u condor-archiver`.
      - alert: CondorArchiverStuck
        expr: condor_archiver_main_loop_age_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: condor-archiver's main loop is stuck
          description: Check the state directory's file system, and restart the service.
      - alert: CondorArchiverStateUnreadable
        expr: condor_archiver_state_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: condor-archiver cannot read its state
          description: Run `condor-archiver doctor`.
      - alert: CondorArchiverLagging
        expr: condor_archiver_lag_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is {{ $value | humanizeDuration }} behind"
          description: "`condor-archiver status` gives the cause, and `doctor` how long the history lasts."
      - alert: CondorArchiverSourceFailing
        expr: condor_archiver_source_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Passes over {{ $labels.source }} fail"
          description: "`condor-archiver status` gives the error and its remedy."
      - alert: CondorArchiverBacklogGrowing
        expr: condor_archiver_backlog_records > 10000 and deriv(condor_archiver_backlog_records[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs finish on {{ $labels.source }} faster than they are archived"
          description: Check the search server's load. Raise `workers`, or split the schedds with `shard`.
      - alert: CondorArchiverGap
        expr: condor_archiver_gaps > 0
        labels: {severity: critical}
        annotations:
          summary: "Jobs of {{ $labels.source }} may be missing"
          description: "`condor-archiver status` gives the stretch of time and the remedy."
      - alert: CondorArchiverDeadLetters
        expr: condor_archiver_dead_letters > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} records of {{ $labels.source }} were refused"
          description: "`condor-archiver dead-letters list` says why."
