# Prometheus alert rules. They expect a scrape job named condor-archiver.
# Archivers that share an index prefix serve the same problems, so each rule about those takes their maximum.
# Users can choose the names in labels. A command has them in single quotes, with any quote in them escaped.
groups:
  - name: condor-archiver
    rules:
      - alert: CondorArchiverStuck
        expr: "condor_archiver_main_loop_age_seconds > 60"
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "condor-archiver's main loop is stuck"
          description: "Check the state directory's file system, and restart the service."
      - alert: CondorArchiverStateUnreadable
        expr: "condor_archiver_state_readable == 0"
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "condor-archiver cannot read its state"
          description: "Run `condor-archiver doctor`."
      - alert: CondorArchiverDown
        expr: "up{job=\"condor-archiver\"} == 0 or absent(up{job=\"condor-archiver\"})"
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "condor-archiver does not answer"
          description: "Jobs are safe only as long as the schedds' history lasts. See the service's journal."
          command: "condor-archiver status"
      - alert: CondorArchiverShardStopped
        expr: "max by (index_prefix, archiver) (condor_pool_problem{kind=\"shard_stopped\"})"
        labels: {severity: critical}
        annotations:
          summary: "The archiver {{ $labels.archiver }} has stopped"
          description: "Its jobs are safe only as long as the schedds' history lasts. See the service's journal there."
          command: "condor-archiver report health --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorArchiverGap
        expr: "condor_archiver_gaps > 0"
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Jobs of {{ $labels.source }} may be missing"
          description: "Backfill that stretch of time, or dismiss the gap."
          command: "condor-archiver status"
      - alert: CondorArchiverParkingNearlyFull
        expr: "condor_archiver_parked_bytes > 0.8 * condor_archiver_parked_limit_bytes"
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "condor-archiver is running out of room for parked records"
          description: "When it is full, the sources stop. Mend what the records wait for."
          command: "condor-archiver status"
      - alert: CondorArchiverSourceFailing
        expr: "condor_archiver_source_failing == 1"
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Passes over {{ $labels.source }} fail"
          description: "The error comes with its remedy."
          command: "condor-archiver status"
      - alert: CondorArchiverLagging
        expr: "condor_archiver_lag_seconds > 1800"
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The archive is behind {{ $labels.source }}"
          description: "Its jobs are safe only as long as its history lasts."
          command: "condor-archiver status"
      - alert: CondorArchiverBacklogGrowing
        expr: "condor_archiver_backlog_records > (condor_archiver_backlog_records offset 1800s > 10000)"
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs finish on {{ $labels.source }} faster than they are archived"
          description: "Check the search server's load. Raise the setting workers, or split the schedds into shards."
          command: "condor-archiver status"
      - alert: CondorArchiverDeadLetters
        expr: "condor_archiver_dead_letters > 0"
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.source }} were refused"
          description: "Mend the cause, and retry them."
          command: "condor-archiver dead-letters list"
      - alert: CondorArchiverRecordsParked
        expr: "condor_archiver_parked_records > 0"
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.source }} wait for an index or a hook"
          description: "They are archived by themselves once the cause is mended."
          command: "condor-archiver status"
      - alert: CondorArchiverSourceWarning
        expr: "condor_archiver_source_warnings > 0"
        for: 60m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.source }} needs a look"
          description: "Archiving goes on."
          command: "condor-archiver status"
      - alert: CondorArchiverCannotRead
        expr: "max by (index_prefix) (condor_pool_problem{kind=\"archive_unreadable\"})"
        labels: {severity: critical}
        annotations:
          summary: "condor-archiver cannot read its archive"
          description: "Check the search server. Until it is whole again, other problems may go unnoticed."
          command: "condor-archiver doctor --index-prefix {{ $labels.index_prefix }}"
  - name: condor-pool
    rules:
      - alert: CondorPoolSnapshotsStale
        expr: "max by (index_prefix) (condor_pool_problem{kind=\"snapshots_stale\"})"
        labels: {severity: warning}
        annotations:
          summary: "The latest snapshot of the pool is old"
          description: "Until there is a new one, no problem of a schedd, site or negotiator can begin or end."
          command: "condor-archiver doctor --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolCollectorSilent
        expr: "max by (index_prefix, pool) (condor_pool_problem{kind=\"collector_silent\"})"
        labels: {severity: critical}
        annotations:
          summary: "The collector {{ $labels.pool }} does not answer"
          description: "Check the central manager, and the network between it and the archiver."
          command: "condor-archiver doctor --pool='{{ $labels.pool | reReplaceAll `'` `'\\''` }}' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolScheddSilent
        expr: "max by (index_prefix, schedd) (condor_pool_problem{kind=\"schedd_silent\"})"
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.schedd }} does not answer"
          description: "Check the access point, and its SchedLog."
          command: "condor-archiver report schedds --since 2h --schedd='{{ $labels.schedd | reReplaceAll `'` `'\\''` }}' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolScheddBusy
        expr: "max by (index_prefix, schedd) (condor_pool_problem{kind=\"schedd_busy\"})"
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} is saturated"
          description: "Look for a high rate of submissions or exits, and for shadow errors."
          command: "condor-archiver report schedds --since 2h --schedd='{{ $labels.schedd | reReplaceAll `'` `'\\''` }}' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolScheddAtJobLimit
        expr: "max by (index_prefix, schedd) (condor_pool_problem{kind=\"schedd_at_job_limit\"})"
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} is at its job limit"
          description: "Raise MAX_JOBS_RUNNING, or send work to another schedd."
          command: "condor-archiver report schedds --since 2h --schedd='{{ $labels.schedd | reReplaceAll `'` `'\\''` }}' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolHeldJobsSpike
        expr: "max by (index_prefix, schedd) (condor_pool_problem{kind=\"held_jobs\"})"
        labels: {severity: warning}
        annotations:
          summary: "Many jobs were held on {{ $labels.schedd }}"
          description: "See whose jobs they are, and why they are held."
          command: "condor-archiver report idle --since 2h --schedd='{{ $labels.schedd | reReplaceAll `'` `'\\''` }}' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolSiteWithoutPilots
        expr: "max by (index_prefix, site) (condor_pool_problem{kind=\"site_without_pilots\"})"
        labels: {severity: warning}
        annotations:
          summary: "Jobs wait for {{ $labels.site }}, which has no pilots"
          description: "Check the site's entries at the factories, and that the jobs spell its name right."
          command: "{{ if $labels.site }}condor-archiver why --site='{{ $labels.site | reReplaceAll `'` `'\\''` }}'{{ else }}condor-archiver report idle{{ end }} --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolIdleCoresWithDemand
        expr: "max by (index_prefix, site) (condor_pool_problem{kind=\"idle_cores\"})"
        labels: {severity: warning}
        annotations:
          summary: "Cores are idle at {{ $labels.site }} while jobs wait for them"
          description: "The jobs may not fit the free slots, or their requirements may not match them."
          command: "{{ if $labels.site }}condor-archiver why --site='{{ $labels.site | reReplaceAll `'` `'\\''` }}'{{ else }}condor-archiver report idle{{ end }} --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolIdleGpusWithDemand
        expr: "max by (index_prefix, site) (condor_pool_problem{kind=\"idle_gpus\"})"
        labels: {severity: warning}
        annotations:
          summary: "GPUs are idle at {{ $labels.site }} while jobs wait for GPUs"
          description: "Other jobs may hold the cores or memory of the GPUs' machines."
          command: "{{ if $labels.site }}condor-archiver why --site='{{ $labels.site | reReplaceAll `'` `'\\''` }}'{{ else }}condor-archiver report idle{{ end }} --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolNegotiationSlow
        expr: "max by (index_prefix, pool, negotiator) (condor_pool_problem{kind=\"negotiation_slow\"})"
        labels: {severity: warning}
        annotations:
          summary: "The cycles of {{ $labels.negotiator }} are slow"
          description: "See which phase of a cycle takes the time."
          command: "condor-archiver report negotiation --since 6h --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolNegotiationStalled
        expr: "max by (index_prefix, pool, negotiator) (condor_pool_problem{kind=\"negotiation_stalled\"})"
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.negotiator }} finishes no cycle"
          description: "It may have hung or stopped. Its NegotiatorLog shows the present cycle."
          command: "condor-archiver report negotiation --since 1d --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolHostFailsJobs
        expr: "max by (index_prefix, site, host) (condor_pool_problem{kind=\"host_fails_jobs\"})"
        labels: {severity: warning}
        annotations:
          summary: "Runs fail on {{ $labels.host }}"
          description: "The same tasks succeed elsewhere. Check the machine, or take it out of the pool."
          command: "condor-archiver job --failed --since 1d --host='{{ $labels.host | reReplaceAll `'` `'\\''` }}' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolSiteFailsJobs
        expr: "max by (index_prefix, site) (condor_pool_problem{kind=\"site_fails_jobs\"})"
        labels: {severity: warning}
        annotations:
          summary: "Runs fail at {{ $labels.site }}"
          description: "The same tasks succeed at other sites, and no single machine is the cause."
          command: "{{ if $labels.site }}condor-archiver job --failed --since 1d --site='{{ $labels.site | reReplaceAll `'` `'\\''` }}'{{ else }}condor-archiver report idle{{ end }} --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolHostEvictsJobs
        expr: "max by (index_prefix, site, host) (condor_pool_problem{kind=\"host_evicts_jobs\"})"
        labels: {severity: warning}
        annotations:
          summary: "Runs are evicted from {{ $labels.host }}"
          description: "The same tasks run to their end elsewhere. Check the machine, or take it out of the pool."
          command: "condor-archiver query --kind attempts --since 1d --host='{{ $labels.host | reReplaceAll `'` `'\\''` }}' --constraint 'Outcome == \"Evicted\"' --group-by Cause,EndReason --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolSiteEvictsJobs
        expr: "max by (index_prefix, site) (condor_pool_problem{kind=\"site_evicts_jobs\"})"
        labels: {severity: warning}
        annotations:
          summary: "Runs are evicted at {{ $labels.site }}"
          description: "The same tasks run to their end at other sites, and no single machine is the cause."
          command: "{{ if $labels.site }}condor-archiver query --kind attempts --since 1d --site='{{ $labels.site | reReplaceAll `'` `'\\''` }}' --constraint 'Outcome == \"Evicted\"' --group-by Cause,EndReason{{ else }}condor-archiver report idle{{ end }} --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolEndpointFailing
        expr: "max by (index_prefix, endpoint) (condor_pool_problem{kind=\"endpoint_failing\"})"
        labels: {severity: warning}
        annotations:
          summary: "Transfers with {{ $labels.endpoint }} fail"
          description: "If all the failures are at one site, the fault may be the site's."
          command: "condor-archiver query --kind transfers --since 2h --group-by ErrorClass,Site --constraint 'member(\"{{ $labels.endpoint | reReplaceAll `\"` `\\\"` | reReplaceAll `'` `'\\''` }}\", FailedEndpoints)' --index-prefix {{ $labels.index_prefix }}"
      - alert: CondorPoolGpusUnused
        expr: "max by (index_prefix) (condor_pool_problem{kind=\"gpus_unused\"})"
        labels: {severity: info}
        annotations:
          summary: "Jobs hold GPUs without using them"
          description: "Ask their owners whether they need GPUs."
          command: "condor-archiver query --since 1d --constraint 'GpuEff < 1' --group-by UserName,Task --index-prefix {{ $labels.index_prefix }}"
