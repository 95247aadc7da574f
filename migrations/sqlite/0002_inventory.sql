-- The inventory: one row for each token that was issued. It holds no token.
CREATE TABLE token_inventory (
    id              TEXT PRIMARY KEY,  -- the jti, which starts with the time of issue
    kid             TEXT NOT NULL,
    trust           TEXT NOT NULL,
    subject         TEXT NOT NULL,
    username        TEXT NOT NULL,
    namespace       TEXT NOT NULL,
    secret          TEXT NOT NULL,
    cluster         TEXT,
    rule            TEXT NOT NULL,
    stamp           BIGINT NOT NULL,  -- the revocation log's position when it was issued
    issued_at       BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    group_names     TEXT NOT NULL,    -- a JSON list
    groups_left_out BIGINT NOT NULL,
    claims          TEXT NOT NULL,    -- a JSON object, or empty
    address         TEXT NOT NULL,
    fingerprint     TEXT NOT NULL,    -- of the company JWT
    bytes           BIGINT NOT NULL   -- what the row counts for against inventory.maxMiB
) WITHOUT ROWID;
CREATE INDEX token_inventory_by_subject ON token_inventory (subject, id);
CREATE INDEX token_inventory_by_username ON token_inventory (username, id);
CREATE INDEX token_inventory_by_namespace ON token_inventory (namespace, id);
CREATE INDEX token_inventory_by_cluster ON token_inventory (cluster, id);

-- How many tokens a namespace got in each hour, and the bytes of those that still have a row.
CREATE TABLE token_inventory_counts (
    hour      BIGINT NOT NULL,  -- its first second
    namespace TEXT NOT NULL,
    tokens    BIGINT NOT NULL,
    bytes     BIGINT NOT NULL,
    PRIMARY KEY (hour, namespace)
);
CREATE INDEX token_inventory_counts_by_namespace ON token_inventory_counts (namespace, hour);

-- The periods in which rows may be missing. Those of one cause and namespace that end in one hour are merged.
CREATE TABLE token_inventory_gaps (
    hour      BIGINT NOT NULL,
    cause     TEXT NOT NULL,
    namespace TEXT NOT NULL,  -- empty for all
    starts_at BIGINT NOT NULL,
    ends_at   BIGINT NOT NULL,
    PRIMARY KEY (hour, cause, namespace)
);

-- Each run of a replica. One that falls silent without having stopped may have taken rows with it.
CREATE TABLE token_inventory_writers (
    id             BIGINT PRIMARY KEY,
    batches        BIGINT NOT NULL,  -- how many it has written; a lower number than it remembers shows a restore
    seen_at        BIGINT NOT NULL,
    complete_until BIGINT NOT NULL,  -- each token that it handed out before this has a row, or lies in a gap
    serves_until   BIGINT            -- how long it can go on without the database; null once it has stopped
);

-- A database that has keys may have live tokens from before there was an inventory.
INSERT INTO token_inventory_gaps
SELECT moment / 3600 * 3600, 'olderReplica', '', 0, moment
FROM (SELECT unixepoch() AS moment) AS clock
WHERE EXISTS (SELECT 1 FROM signing_keys);

-- The namespace for which a tenant made the entry.
ALTER TABLE revocations ADD COLUMN tenant TEXT;
CREATE INDEX revocations_by_namespace ON revocations ((CASE kind WHEN 'target' THEN scope WHEN 'namespace' THEN name ELSE tenant END), id)
    WHERE CASE kind WHEN 'target' THEN scope WHEN 'namespace' THEN name ELSE tenant END IS NOT NULL;
-- The id that the entry had before the database lost it.
ALTER TABLE revocations ADD COLUMN refiles BIGINT;
CREATE INDEX revocations_refiled ON revocations (refiles) WHERE refiles IS NOT NULL;
