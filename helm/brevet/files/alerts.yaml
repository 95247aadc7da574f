# Prometheus alerting rules. docs/alerts.md has the remedy for each.
groups:
  - name: brevet-server
    rules:
      - alert: BrevetDown
        expr: |-
          (max by (namespace, job) (max_over_time(brevet_ready[1h])) unless max by (namespace, job) (brevet_ready) == 1)
          or absent(brevet_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of Brevet {{ $labels.job }} is ready, so its tokens are refused."
      - alert: BrevetReplicaNotReady
        expr: brevet_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready."
      - alert: BrevetRevocationsStale
        expr: brevet_mirror_age_seconds > brevet_mirror_max_age_seconds / 4
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost the database or its feed, and sees no new revocation."
      - alert: BrevetFollowerBehind
        expr: max by (namespace, job, follows, kind, follower, version) (brevet_follower_lag_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The follower {{ $labels.follower }} of {{ $labels.follows }}, version {{ $labels.version }}, is
            {{ $value | humanizeDuration }} behind, and sees no new revocation.
      - alert: BrevetRevocationsLost
        expr: increase(brevet_mirror_resets_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found that the database has lost revocations."
      - alert: BrevetDatabaseNotWritable
        expr: brevet_database_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the database, so it cannot revoke."
      - alert: BrevetExchangesFailing
        expr: |-
          sum by (namespace, job) (rate(brevet_exchanges_total{result=~"unavailable|shed"}[5m]))
          / sum by (namespace, job) (rate(brevet_exchanges_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} answers over 1% of exchanges with 503."
      - alert: BrevetReviewsFailing
        expr: |-
          sum by (namespace, job) (rate(brevet_reviews_total{result=~"unavailable|shed"}[5m]))
          / sum by (namespace, job) (rate(brevet_reviews_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} answers over 1% of token reviews with 503."
      - alert: BrevetReviewsSlow
        expr: |-
          histogram_quantile(0.99, sum by (namespace, job, le) (
            rate(brevet_http_request_duration_seconds_bucket{route=~"tokenreview|subjectaccessreview"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} takes over 100 ms for one review in a hundred."
      - alert: BrevetWebhookCallerRefused
        expr: |-
          sum by (namespace, job) (
            rate(brevet_reviews_total{result="unauthorized"}[5m])
            + rate(brevet_access_reviews_total{result="unauthorized"}[5m])
            + rate(brevet_admission_reviews_total{result="unauthorized"}[5m])
            + (
              rate(brevet_placement_reviews_total{result="unauthorized"}[5m])
              or 0 * rate(brevet_reviews_total{result="unauthorized"}[5m])
            )
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is refusing a caller of its webhooks."
      - alert: BrevetRateLimiting
        expr: sum by (namespace, job) (rate(brevet_exchanges_total{result="rate_limited"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps rate-limiting exchanges."
      - alert: BrevetAudienceQuotaReached
        expr: sum by (namespace, job) (increase(brevet_exchanges_total{result="over_quota"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is refusing new audiences to a namespace that has its quota."
      - alert: BrevetIssuerUnreachable
        expr: brevet_issuer_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the keys of the trust {{ $labels.trust }}."
      - alert: BrevetConfigReloadFailed
        expr: brevet_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its new config, and runs the last good one."
      - alert: BrevetSealUnreachable
        expr: brevet_seal_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its seal, so it could not start again."
      - alert: BrevetKeyRotationOverdue
        expr: brevet_key_age_seconds > ignoring (algorithm) group_left brevet_key_max_age_seconds + 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.algorithm }} signing key was not rotated on time."
      - alert: BrevetInventoryBehind
        expr: brevet_inventory_lag_seconds > 60 or increase(brevet_inventory_records_total{result="dropped"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot record all the tokens that it issues."
      - alert: BrevetRedisUnreachable
        expr: brevet_redis_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis."
      - alert: BrevetClockSkewed
        expr: abs(brevet_clock_offset_seconds) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is over 10 s from the database's."
  - name: brevet-processes
    rules:
      - alert: BrevetProcessDown
        expr: up == 0 and on (job, instance) max_over_time(brevet_audit_stalled[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} cannot be scraped."
      - alert: BrevetEvictingConnections
        expr: rate(brevet_connections_evicted_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps closing {{ $labels.pool }} connections to stay within its memory budget."
      - alert: BrevetAuditStalled
        expr: brevet_audit_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nothing reads the audit log of {{ $labels.instance }}, so it grants nothing."
      - alert: BrevetAuditLinesLost
        expr: increase(brevet_audit_lost_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped audit lines."
      - alert: BrevetRefusalFlood
        expr: rate(brevet_audit_suppressed_lines_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses so many requests that it leaves some out of its audit log."
  - name: brevet-projector
    rules:
      - alert: BrevetProjectedTokenDead
        expr: max by (namespace, job) (brevet_projector_expired_secrets) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has Secrets whose token has expired or been revoked."
      - alert: BrevetProjectorFailing
        expr: max by (namespace, job) (brevet_projector_secrets{state="failing"}) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot fill or renew some Secrets."
      - alert: BrevetProjectorDown
        expr: |-
          max by (namespace, job) (max_over_time(brevet_projector_expired_secrets[1h]))
          unless max by (namespace, job) (brevet_projector_expired_secrets)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} is running, so its tokens will expire."
      - alert: BrevetProjectorCannotWatch
        expr: increase(brevet_projector_watch_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot list or watch Secrets."
      - alert: BrevetProjectorSharedUsername
        expr: max by (namespace, job) (brevet_projector_shared_usernames) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} gives one user name to several namespaces."
  - name: brevet-gate
    rules:
      - alert: BrevetGateCutOff
        expr: brevet_gate_server_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gate {{ $labels.instance }} cannot ask Brevet about tokens."
      - alert: BrevetGateApiserverErrors
        expr: |-
          sum by (namespace, job) (rate(brevet_gate_requests_total{result="apiserver_error"}[5m]))
          / sum by (namespace, job) (rate(brevet_gate_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot forward over 5% of its requests."
  - name: brevet-certificates
    rules:
      - alert: BrevetCertificateNotRenewed
        expr: |-
          brevet_cert_expiry_timestamp_seconds - time() < 120
          or increase(brevet_cert_renewal_failures_total[10m]) > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot renew its certificate."
      - alert: BrevetSignerExpiring
        expr: brevet_approver_ca_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The CA of {{ $labels.signer }} ends within 30 days."
      - alert: BrevetApproverFailing
        expr: increase(brevet_approver_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch or answer certificate requests."
      - alert: BrevetApproverReloadFailed
        expr: increase(brevet_approver_reload_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a new config or CA."
  - name: brevet-kms
    rules:
      - alert: BrevetKmsBackEndDown
        expr: brevet_kms_back_end_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The KMS plugin {{ $labels.instance }} cannot use its key."
