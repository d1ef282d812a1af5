-- The positions of the feed's entries.
--
-- A transaction takes its positions once its cells are locked, so they respect each cell's order. But transactions
-- become visible in another order, and a reader must not pass a position that may yet appear. So a transaction first
-- takes an advisory lock whose key is the last position given out, and readers stop at the lowest such key. The locks
-- are shared, so nobody waits for one, and no transaction but a commit of this store can hold the feed up.
CREATE SEQUENCE cell.feed MAXVALUE 281474976710655;
GRANT USAGE, SELECT ON SEQUENCE cell.feed TO PUBLIC;  -- A role that has rights to the tables needs no new grant.

INSERT INTO cell.rows VALUES ('d', uuid_send(gen_random_uuid()));

-- A lock's key is "ce" in ASCII and then a position of 48 bits. specs/store.md describes the rows `f` and `g`.
CREATE FUNCTION cell.feed_add(stale integer[], changes integer[], entries bytea[], places bytea[], blocks bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared((25445::bigint << 48) + CASE WHEN is_called THEN last_value ELSE 0 END)
    FROM cell.feed;

    WITH placed AS MATERIALIZED (
        SELECT e.entry, e.place, e.block, int8send(nextval('cell.feed')) AS position
        FROM unnest(changes, entries, places, blocks) AS e (change, entry, place, block)
        WHERE e.change <> ALL (stale)
    )
    INSERT INTO cell.rows
    SELECT place || position, entry FROM placed
    UNION ALL SELECT block || substring(position FOR 7), '' FROM placed WHERE block IS NOT NULL
    ON CONFLICT DO NOTHING;
END
$$;

-- The order of these two reads matters: whoever took a position up to `given` had taken its lock before.
CREATE FUNCTION cell.feed_end() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    given bigint := (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM cell.feed);
BEGIN
    RETURN least(given, (
        SELECT min(((classid::bigint & 65535) << 32) + objid::bigint) FROM pg_catalog.pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ShareLock' AND classid::bigint >> 16 = 25445
            AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
    ));
END
$$;
