//! Filling an inventory by SQL, far faster than exchanges could.

use std::time::{Duration, Instant};

use crate::harness::{Postgres, Process, now, tool};

/// The newest rows. All are live, and are in the namespace `big` at the cluster `karmada`.
pub const LIVE: usize = 100_000;

/// Adds `rows` rows to the tables of a server that has started once. All but the live ones are spread evenly over the
/// week that ended an hour ago, over 1,000 namespaces and over 5,000 subjects. Half of them are for 2,500 members.
pub async fn fill(postgres: &Postgres, rows: usize) {
    let (started, now, old) = (Instant::now(), now(), rows - LIVE);
    let indexes = "FROM pg_indexes WHERE tablename = 'token_inventory' AND indexname <> 'token_inventory_pkey'";
    let drop = postgres.sql(&format!("SELECT 'DROP INDEX ' || indexname || ';' {indexes}")).await;
    // Indexes that grow a row at a time are about two thirds full.
    let create = postgres.sql(&format!("SELECT indexdef || ' WITH (fillfactor = 67);' {indexes}")).await;
    let insert = format!(
        "INSERT INTO token_inventory
         SELECT lpad(to_hex(micros), 14, '0') || left(md5(n::text), 18),
                (SELECT kid FROM signing_keys WHERE algorithm = 'ES256' AND active_from IS NOT NULL AND retired_at IS NULL),
                'corp', 'ci-' || n % 5000, 'corp:ci-' || n % 5000, namespace, 'deployer',
                CASE WHEN n > {old} OR n % 2 = 0 THEN 'karmada' ELSE 'member-' || n % 5000 END,
                'teams', 0, micros / 1000000, micros / 1000000 + 3600, '[\"brevet:namespace:' || namespace || '\"]', 0,
                '{{\"actor\":\"bot\",\"repository\":\"acme/app\",\"run_id\":\"' || n || '\"}}', '10.0.0.1', md5((n / 3)::text), 750
         FROM (SELECT n, CASE WHEN n > {old} THEN 'big' ELSE 'team-' || n % 1000 END AS namespace,
                      CASE WHEN n > {old} THEN {now}::bigint * 1000000 - ({rows} - n) * 600
                           ELSE ({now}::bigint - 3600) * 1000000 - ({old} - n) * (601200000000 / {old}) END AS micros
               FROM generate_series(1::bigint, {rows}) AS n) AS numbered"
    );
    let counts = "INSERT INTO token_inventory_counts
        SELECT issued_at / 3600 * 3600, namespace, count(*), sum(bytes) FROM token_inventory GROUP BY 1, 2
        ON CONFLICT (hour, namespace) DO NOTHING";
    let memory = "SET maintenance_work_mem = '1GB'; SET work_mem = '256MB'";
    let steps = [memory, &drop, &insert, &create, counts, "VACUUM ANALYZE", "CHECKPOINT"];

    // This takes longer than the harness waits for a command.
    let mut psql = tool("psql");
    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1"]).args(steps.iter().flat_map(|step| ["-c", step])).arg(postgres.url());
    let mut psql = Process::spawn(&mut psql);
    while psql.is_running() {
        assert!(started.elapsed() < Duration::from_secs(1800), "filling the inventory takes over half an hour");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    assert!(psql.exit().await.success(), "{}", psql.stderr());
    let size = postgres.sql("SELECT pg_total_relation_size('token_inventory') >> 20").await;
    println!("\n{rows} rows take {size} MiB with their indexes, and were made in {:.0?}", started.elapsed());
}
