# Prometheus's alert rules for walsieve. Add this file to rule_files, and scrape the port of
# --metrics in a job named walsieve. See docs/guides/monitoring.md.

groups:
  - name: walsieve
    rules:
      - alert: WalsieveDown
        expr: up{job="walsieve"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: walsieve does not answer, and its slot is keeping WAL on the source.

      - alert: WalsieveUnhealthy
        expr: walsieve_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: walsieve is not delivering everything. `walsieve status` says why.

      - alert: WalsieveRestartPointLost
        expr: walsieve_restart_point_lost == 1
        labels: { severity: critical }
        annotations:
          summary: The WAL that a restart would read is gone. Do not restart walsieve now.

      # Set the limit to about half of the source's max_slot_wal_keep_size.
      - alert: WalsieveRetainsWal
        expr: walsieve_retained_bytes > 10e9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The slot keeps much WAL. Look for a stalled destination or an old transaction.

      - alert: WalsieveLagging
        expr: walsieve_lag_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The destination is over a minute behind the source.

      - alert: WalsieveTableFailing
        expr: walsieve_table_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} is stale in ClickHouse. `walsieve status` has its error."

      - alert: WalsieveParquetStale
        expr: walsieve_parquet_stale_tables > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A table's Parquet files lack rows until that table is loaded again.

      - alert: WalsieveShadowBehind
        expr: deriv(walsieve_shadow_lag_bytes[10m]) > 0 and walsieve_shadow_lag_bytes > 100e6
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The shadow keeps falling behind. A query on it may be blocking its replay.

      - alert: WalsieveShadowCrashing
        expr: increase(walsieve_shadow_restarts_total[1h]) > 3
        labels: { severity: warning }
        annotations:
          summary: The shadow keeps crashing. Read shadow/postgres.log in the state folder.
