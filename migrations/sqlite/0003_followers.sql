-- What each follower last reported, so that any replica can list all of them. It decides nothing.
CREATE TABLE feed_followers (
    cluster    TEXT NOT NULL,
    kind       TEXT NOT NULL,  -- webhooks or gate
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    address    TEXT NOT NULL,
    lag        INTEGER,  -- this and every time here is in milliseconds; null until it has read the feed
    started_at INTEGER NOT NULL,
    seen_at    INTEGER NOT NULL,
    left_at    INTEGER,
    PRIMARY KEY (cluster, kind, name)
);
