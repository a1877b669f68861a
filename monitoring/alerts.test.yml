# promtool test rules monitoring/alerts.test.yml
#
# Samples are a minute apart. In each test, only the database `shop` is in trouble.
rule_files: [alerts.yml]

tests:
  - name: refreshes that keep failing alert, and a single failure or a reset does not
    interval: 1m
    input_series:
      - {series: 'pg_stampede_refresh_failures_total{datname="shop"}', values: 0+1x10 10x30}
      - {series: 'pg_stampede_refresh_failures_total{datname="once"}', values: 0x5 1x35}
      - {series: 'pg_stampede_refresh_failures_total{datname="reset"}', values: 50x5 0x35}
    alert_rule_test:
      - alertname: PgStampedeRefreshesFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, datname: shop}
            exp_annotations: {summary: Refreshes keep failing in shop; see last_error in cache_entries.}
      - {alertname: PgStampedeRefreshesFailing, eval_time: 30m, exp_alerts: []}

  - name: waiters that stay alert, and a burst or a few do not
    interval: 1m
    input_series:
      - {series: 'pg_stampede_waiters{datname="shop"}', values: 0 40 45 50 0}
      - {series: 'pg_stampede_waiters{datname="burst"}', values: 0 0 0 90 0}
      - {series: 'pg_stampede_waiters{datname="few"}', values: 5x4}
    alert_rule_test:
      - alertname: PgStampedeWaitersPilingUp
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, datname: shop}
            exp_annotations: {summary: Connections are stuck behind slow computations in shop; see cache_activity.}
      - {alertname: PgStampedeWaitersPilingUp, eval_time: 4m, exp_alerts: []}

  - name: evictions alert when they are both frequent and a large share of computations
    interval: 1m
    input_series:
      - {series: 'pg_stampede_evictions_total{datname="shop"}', values: 0+300x20}
      - {series: 'pg_stampede_computations_total{datname="shop"}', values: 0+600x20}
      - {series: 'pg_stampede_evictions_total{datname="busy"}', values: 0+300x20}
      - {series: 'pg_stampede_computations_total{datname="busy"}', values: 0+6000x20}
      - {series: 'pg_stampede_evictions_total{datname="quiet"}', values: 0+1x20}
      - {series: 'pg_stampede_computations_total{datname="quiet"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: PgStampedeEvictingHeavily, eval_time: 10m, exp_alerts: []}
      - alertname: PgStampedeEvictingHeavily
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, datname: shop}
            exp_annotations: {summary: The entries of shop do not fit in pg_stampede.max_memory.}

  - name: misses and bypasses lower the hit ratio, which counts only under load
    interval: 1m
    input_series:
      - {series: 'pg_stampede_calls_total{datname="shop", status="hit"}', values: 0+400x40}
      - {series: 'pg_stampede_calls_total{datname="shop", status="miss"}', values: 0+300x40}
      - {series: 'pg_stampede_calls_total{datname="shop", status="bypass"}', values: 0+300x40}
      - {series: 'pg_stampede_calls_total{datname="served", status="hit"}', values: 0+200x40}
      - {series: 'pg_stampede_calls_total{datname="served", status="stale"}', values: 0+200x40}
      - {series: 'pg_stampede_calls_total{datname="served", status="coalesced"}', values: 0+200x40}
      - {series: 'pg_stampede_calls_total{datname="served", status="miss"}', values: 0+500x40}
      - {series: 'pg_stampede_calls_total{datname="quiet", status="hit"}', values: 0x40}
      - {series: 'pg_stampede_calls_total{datname="quiet", status="miss"}', values: 0+5x40}
    alert_rule_test:
      - {alertname: PgStampedeHitRatioLow, eval_time: 20m, exp_alerts: []}
      - alertname: PgStampedeHitRatioLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, datname: shop}
            exp_annotations: {summary: Most calls in shop run their query; cache_last_call() tells why.}
