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
      - alert: CondorArchiverRecordsParked
        expr: condor_archiver_parked_records > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} records of {{ $labels.source }} wait for an index or a hook"
          description: "`condor-archiver status` names the cause and the remedy."
      - alert: CondorArchiverParkingNearlyFull
        expr: condor_archiver_parked_bytes > 0.8 * condor_archiver_parked_limit_bytes
        labels: {severity: critical}
        annotations:
          summary: condor-archiver is running out of room for parked records
          description: "When it is full, sources stop. `condor-archiver status` names the cause and the remedy."
      - alert: CondorArchiverSourceWarning
        expr: condor_archiver_source_warnings > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} needs a look"
          description: "`condor-archiver status` shows the warning."
  # Archivers that share an index prefix serve the same figures, so each rule takes their maximum.
  # Users can choose the names in labels. A command has them in single quotes, with any quote in them escaped.
  - name: condor-pool
    rules:
      - alert: CondorPoolHostFailsJobs
        expr: >-
          max by (index_prefix, site, host) (condor_pool_suspect_bad_runs{by="failures", host!=""}) >= 10
          and max by (index_prefix, site, host) (condor_pool_suspect_bad_runs{by="failures", host!=""} / condor_pool_suspect_runs) >= 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs failed on {{ $labels.host }} in the last hour"
          description: The same tasks succeed elsewhere. Check the machine, or take it out of the pool.
          command: >-
            condor-archiver job --failed --since 2h
            --host='{{ reReplaceAll "'" "'\\''" $labels.host }}'
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolSiteFailsJobs
        expr: >-
          max by (index_prefix, site) (condor_pool_suspect_bad_runs{by="failures", host=""}) >= 10
          and max by (index_prefix, site) (condor_pool_suspect_bad_runs{by="failures", host=""} / condor_pool_suspect_runs) >= 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs failed at {{ $labels.site }} in the last hour"
          description: The same tasks succeed at other sites, and no single host is the cause.
          command: >-
            condor-archiver job --failed --since 2h
            --site='{{ reReplaceAll "'" "'\\''" $labels.site }}'
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolHostEvictsJobs
        expr: >-
          max by (index_prefix, site, host) (condor_pool_suspect_bad_runs{by="evictions", host!=""}) >= 10
          and max by (index_prefix, site, host) (condor_pool_suspect_bad_runs{by="evictions", host!=""} / condor_pool_suspect_runs) >= 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs were evicted from {{ $labels.host }} in the last hour"
          description: The same tasks run to their end elsewhere. Check the machine, or take it out of the pool.
          command: >-
            condor-archiver query --kind attempts --since 2h
            --host='{{ reReplaceAll "'" "'\\''" $labels.host }}'
            --constraint 'Outcome == "Evicted"' --group-by Cause,EndReason
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolSiteEvictsJobs
        expr: >-
          max by (index_prefix, site) (condor_pool_suspect_bad_runs{by="evictions", host=""}) >= 10
          and max by (index_prefix, site) (condor_pool_suspect_bad_runs{by="evictions", host=""} / condor_pool_suspect_runs) >= 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs were evicted at {{ $labels.site }} in the last hour"
          description: The same tasks run to their end at other sites, and no single host is the cause.
          command: >-
            condor-archiver query --kind attempts --since 2h
            --site='{{ reReplaceAll "'" "'\\''" $labels.site }}'
            --constraint 'Outcome == "Evicted"' --group-by Cause,EndReason
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolHeldJobsSpike
        expr: >-
          max by (index_prefix, schedd) (condor_pool_schedd_jobs{state="held"} - min_over_time(condor_pool_schedd_jobs[1h])) >= 100
          and max by (index_prefix, schedd) (condor_pool_schedd_jobs{state="held"} / min_over_time(condor_pool_schedd_jobs[1h])) >= 1.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} has {{ $value }} more held jobs than within the last hour"
          description: The table "Why jobs are held" names the users and the reasons.
          command: >-
            condor-archiver report idle --since 2h
            --schedd='{{ reReplaceAll "'" "'\\''" $labels.schedd }}'
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolScheddSilent
        expr: max by (index_prefix, schedd) (condor_pool_schedd_answered) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.schedd }} does not answer"
          description: The table "Schedds that did not answer" gives the error.
          command: >-
            condor-archiver report schedds --since 2h
            --schedd='{{ reReplaceAll "'" "'\\''" $labels.schedd }}'
            --index-prefix {{ $labels.index_prefix }}
      # A saturated schedd misses some snapshots. That must not start the wait again.
      - alert: CondorPoolScheddBusy
        expr: max by (index_prefix, schedd) (last_over_time(condor_pool_schedd_duty_cycle_ratio[10m])) >= 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} is busy {{ $value | humanizePercentage }} of the time"
          description: It is saturated. Look for a high rate of submissions or exits, and for shadow errors.
          command: >-
            condor-archiver report schedds --since 2h
            --schedd='{{ reReplaceAll "'" "'\\''" $labels.schedd }}'
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolScheddAtJobLimit
        expr: max by (index_prefix, schedd) (last_over_time(condor_pool_schedd_job_limit_ratio[10m])) >= 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} runs {{ $value | humanizePercentage }} of the jobs that it may"
          description: Raise MAX_JOBS_RUNNING, or send work to another schedd.
          command: >-
            condor-archiver report schedds --since 2h
            --schedd='{{ reReplaceAll "'" "'\\''" $labels.schedd }}'
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolIdleCoresWithDemand
        expr: >-
          max by (index_prefix, site) (condor_pool_site_cores{state="idle"}) >= 16
          and max by (index_prefix, site) (condor_pool_site_cores{state="idle"})
          >= 0.2 * max by (index_prefix, site) (condor_pool_site_cores{state="all"})
          and max by (index_prefix, site) (condor_pool_site_waiting_cores) >= 16
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cores are idle{{ with $labels.site }} at {{ . }}{{ end }} while jobs wait for them"
          description: The jobs may not fit the free slots, or their schedd or negotiator may be holding them back.
          command: >-
            condor-archiver {{ if $labels.site }}why --site='{{ reReplaceAll "'" "'\\''" $labels.site }}'{{ else }}report idle{{ end }}
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolIdleGpusWithDemand
        expr: >-
          max by (index_prefix, site) (condor_pool_site_gpus{state="idle"}) >= 1
          and max by (index_prefix, site) (condor_pool_site_gpus{state="idle"})
          >= 0.2 * max by (index_prefix, site) (condor_pool_site_gpus{state="all"})
          and max by (index_prefix, site) (condor_pool_site_waiting_gpus) >= 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPUs are idle{{ with $labels.site }} at {{ . }}{{ end }} while jobs wait for GPUs"
          description: Other jobs may hold the cores or memory of the GPUs' machines.
          command: >-
            condor-archiver {{ if $labels.site }}why --site='{{ reReplaceAll "'" "'\\''" $labels.site }}'{{ else }}report idle{{ end }}
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolGpusUnused
        expr: max by (index_prefix) (condor_pool_unused_gpu_seconds) / 3600 >= 48
        labels: {severity: info}
        annotations:
          summary: "Jobs of the last day held GPUs for {{ $value | humanize }} hours without using them"
          description: Ask their owners whether they need GPUs.
          command: >-
            condor-archiver query --since 1d --constraint 'GpuEff < 1' --group-by UserName,Task
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolNegotiationSlow
        expr: max by (index_prefix, pool, negotiator) (condor_pool_negotiation_cycle_seconds) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A cycle of {{ $labels.negotiator }} takes {{ $value | humanizeDuration }}"
          description: The chart "Phases of a cycle" shows where the time goes.
          command: >-
            condor-archiver report negotiation --since 6h
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolNegotiationStalled
        expr: max by (index_prefix, pool, negotiator) (condor_pool_negotiation_age_seconds) > 1800
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.negotiator }} has finished no cycle for {{ $value | humanizeDuration }}"
          description: It may have hung or stopped. The charts show its last cycles, and its NegotiatorLog the present one.
          command: >-
            condor-archiver report negotiation --since 1d
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolEndpointFailing
        expr: >-
          max by (index_prefix, endpoint) (condor_pool_endpoint_failures) >= 10
          and max by (index_prefix, endpoint) (condor_pool_endpoint_failures - condor_pool_endpoint_successes) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} transfers with {{ $labels.endpoint }} failed in the last hour"
          description: At least half of its transfers fail. If all are from one site, the fault may be the site's.
          # The name is in a ClassAd string too, so its double quotes are escaped first.
          command: >-
            condor-archiver query --kind transfers --since 2h --group-by ErrorClass,Site --constraint
            'member("{{ $labels.endpoint | reReplaceAll `"` `\"` | reReplaceAll `'` `'\''` }}", FailedEndpoints)'
            --index-prefix {{ $labels.index_prefix }}
      - alert: CondorPoolSnapshotsStale
        expr: time() - max by (index_prefix) (condor_pool_snapshot_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The latest snapshot of the pool is {{ $value | humanizeDuration }} old"
          description: Until there is a new one, no alert about schedds, slots or negotiation can fire.
          command: >-
            condor-archiver doctor
            --index-prefix {{ $labels.index_prefix }}
