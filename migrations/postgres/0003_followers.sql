-- What each follower last reported, so that any replica can list all of them. It decides nothing.
CREATE TABLE feed_followers (
    cluster    TEXT NOT NULL,
    kind       TEXT NOT NULL,  -- webhooks or gate
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    address    TEXT NOT NULL,
    lag        BIGINT,  -- this and every time here is in milliseconds; null until it has read the feed
    started_at BIGINT NOT NULL,
    seen_at    BIGINT NOT NULL,
    left_at    BIGINT,
    PRIMARY KEY (cluster, kind, name)
);
