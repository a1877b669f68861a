# Prometheus alert rules over the metrics of pg_stampede.collector.yml. alerts.test.yml tests them.
groups:
  - name: pg_stampede
    rules:
      - alert: PgStampedeRefreshesFailing
        expr: increase(pg_stampede_refresh_failures_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Refreshes keep failing in {{ $labels.datname }}; see last_error in cache_entries.

      - alert: PgStampedeWaitersPilingUp
        expr: pg_stampede_waiters >= 20
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Connections are stuck behind slow computations in {{ $labels.datname }}; see cache_activity.

      # A full cache always evicts a little. It is too small when much of what it computes pushes something out.
      - alert: PgStampedeEvictingHeavily
        expr: |
          rate(pg_stampede_evictions_total[10m]) > 0.1
          and rate(pg_stampede_evictions_total[10m]) > 0.25 * rate(pg_stampede_computations_total[10m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The entries of {{ $labels.datname }} do not fit in pg_stampede.max_memory.

      # The ratio of a cache that is hardly used means nothing.
      - alert: PgStampedeHitRatioLow
        expr: |
          sum without (status) (rate(pg_stampede_calls_total{status=~"hit|stale|coalesced"}[10m]))
            / (sum without (status) (rate(pg_stampede_calls_total[10m])) > 1)
            < 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Most calls in {{ $labels.datname }} run their query; cache_last_call() tells why.
