-- The revocation log. `id` is the position: microseconds of the store's time, rising in commit order.
CREATE TABLE revocations (
    id         INTEGER PRIMARY KEY,
    kind       TEXT NOT NULL,    -- token, key, subject, username, target or namespace
    scope      TEXT NOT NULL,    -- a subject's trust or a target's namespace; else empty
    name       TEXT NOT NULL,
    cluster    TEXT,
    effect     TEXT NOT NULL,    -- kill, block, lift or takeover
    link       BIGINT,           -- a block's lift, or a lift's block
    cutoff     BIGINT,           -- this and every other time is in seconds since 1970
    expires_at BIGINT,           -- null while the entry must be kept
    created_at BIGINT NOT NULL,
    actor      TEXT NOT NULL,
    reason     TEXT
);
CREATE INDEX revocations_by_expiry ON revocations (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX revocations_kept ON revocations (kind, scope, name) WHERE expires_at IS NULL;

-- The one pair that owns each audience.
CREATE TABLE audiences (
    audience   TEXT PRIMARY KEY,
    namespace  TEXT NOT NULL,
    secret     TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

-- The data key, once for each seal key that can open it.
CREATE TABLE data_keys (
    seal_key_id TEXT PRIMARY KEY,
    data_key_id TEXT NOT NULL,
    ciphertext  BLOB NOT NULL,  -- its first byte is the version of its format
    created_at  BIGINT NOT NULL
);

CREATE TABLE signing_keys (
    kid         TEXT PRIMARY KEY,
    algorithm   TEXT NOT NULL,
    public_key  BLOB NOT NULL,  -- an uncompressed point, or PKCS #1; only replicas without a seal read it
    ciphertext  BLOB NOT NULL,  -- PKCS #8 under the data key; its first byte is the version of its format
    created_at  BIGINT NOT NULL,
    active_from BIGINT,          -- null for the next key
    retired_at  BIGINT,
    longest_ttl BIGINT NOT NULL  -- no token that the key signs lives longer
);

-- Changes with every write to the two tables above.
CREATE TABLE keys_version (version BIGINT NOT NULL);
INSERT INTO keys_version VALUES (0);

-- The company JWTs of singleUse trusts that have bought their token.
CREATE TABLE used_jwts (
    digest     BLOB PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
CREATE INDEX used_jwts_by_expiry ON used_jwts (expires_at);
