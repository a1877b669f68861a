# A collector for sql_exporter. Its role needs pg_monitor, and the extension's schema on its search_path.
collector_name: pg_stampede

metrics:
  - metric_name: pg_stampede_calls_total
    type: counter
    help: Calls, by how they were answered.
    key_labels: [datname]
    value_label: status
    values: [hit, miss, coalesced, stale, bypass]
    query_ref: stats

  - metric_name: pg_stampede_computations_total
    type: counter
    help: Queries run to fill or refresh an entry.
    key_labels: [datname]
    values: [computations]
    query_ref: stats

  - metric_name: pg_stampede_early_refreshes_total
    type: counter
    help: Entries refreshed ahead of their expiry.
    key_labels: [datname]
    values: [early_refreshes]
    query_ref: stats

  - metric_name: pg_stampede_revalidations_total
    type: counter
    help: Entries renewed without running their query.
    key_labels: [datname]
    values: [revalidations]
    query_ref: stats

  - metric_name: pg_stampede_refresh_failures_total
    type: counter
    help: Refreshes that failed.
    key_labels: [datname]
    values: [refresh_failures]
    query_ref: stats

  - metric_name: pg_stampede_evictions_total
    type: counter
    help: Entries removed to make room.
    key_labels: [datname]
    values: [evictions]
    query_ref: stats

  - metric_name: pg_stampede_time_saved_seconds_total
    type: counter
    help: Compute time that callers were spared.
    key_labels: [datname]
    values: [time_saved_seconds]
    query_ref: stats

  - metric_name: pg_stampede_entries
    type: gauge
    help: Entries in the cache.
    key_labels: [datname]
    values: [entries]
    query_ref: stats

  - metric_name: pg_stampede_memory_bytes
    type: gauge
    help: Memory that this database's entries take.
    key_labels: [datname]
    values: [bytes]
    query_ref: stats

  - metric_name: pg_stampede_max_memory_bytes
    type: gauge
    help: The setting pg_stampede.max_memory, which all databases share.
    key_labels: [datname]
    values: [max_memory_bytes]
    query_ref: stats

  - metric_name: pg_stampede_computations_in_progress
    type: gauge
    help: Computations that are running or queued.
    key_labels: [datname]
    values: [computations]
    query_ref: activity

  - metric_name: pg_stampede_waiters
    type: gauge
    help: Connections that are waiting for another's computation.
    key_labels: [datname]
    values: [waiters]
    query_ref: activity

  - metric_name: pg_stampede_oldest_computation_seconds
    type: gauge
    help: Age of the oldest computation in progress.
    key_labels: [datname]
    values: [oldest_seconds]
    query_ref: activity

queries:
  - query_name: stats
    query: |
      SELECT current_database() AS datname,
          hits AS hit, misses AS miss, coalesced, stale_hits AS stale, bypasses AS bypass,
          computations, early_refreshes, revalidations, refresh_failures, evictions, entries, bytes,
          date_part('epoch', time_saved) AS time_saved_seconds,
          pg_size_bytes(current_setting('pg_stampede.max_memory')) AS max_memory_bytes
      FROM cache_stats

  - query_name: activity
    query: |
      SELECT current_database() AS datname, count(*) AS computations, coalesce(sum(waiters), 0) AS waiters,
          coalesce(date_part('epoch', clock_timestamp() - min(started_at)), 0) AS oldest_seconds
      FROM cache_activity
