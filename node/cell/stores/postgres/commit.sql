-- Applies a group of changes in one transaction, and gives the numbers of those whose expectations failed.
-- Keys that may not exist yet cannot be locked as rows, so `locks` are advisory ones, sorted by the caller.
-- A lock that may be shared is given as its complement.
-- A change with too many keys for that passes NULL, and has the store to itself.
CREATE FUNCTION cell.commit(
    locks integer[],
    expecting integer[], expected_keys bytea[], expected_values bytea[],
    writing integer[], written_keys bytea[], written_values bytea[],
    erasing integer[], erased_from bytea[], erased_to bytea[],
    feeding integer[], feed_entries bytea[], feed_places bytea[], feed_blocks bytea[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    stale integer[];
BEGIN
    IF locks IS NULL THEN
        PERFORM pg_advisory_xact_lock(1667591276, -1);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(1667591276, -1);
        PERFORM CASE WHEN lock < 0 THEN pg_advisory_xact_lock_shared(1667591276, ~lock)
                     ELSE pg_advisory_xact_lock(1667591276, lock) END
        FROM unnest(locks) AS lock;
    END IF;

    SELECT coalesce(array_agg(e.change), '{}') INTO stale
    FROM unnest(expecting, expected_keys, expected_values) AS e (change, key, value)
    WHERE e.value IS DISTINCT FROM (SELECT r.value FROM cell.rows r WHERE r.key = e.key);

    FOR i IN 1 .. cardinality(erasing) LOOP
        CONTINUE WHEN erasing[i] = ANY (stale);
        DELETE FROM cell.rows WHERE key >= erased_from[i] AND key < erased_to[i];
    END LOOP;

    WITH latest AS (
        SELECT DISTINCT ON (w.key) w.key, w.value
        FROM unnest(writing, written_keys, written_values) AS w (change, key, value)
        WHERE w.change <> ALL (stale)
        ORDER BY w.key, w.change DESC
    ), deleted AS (
        DELETE FROM cell.rows WHERE key = ANY (ARRAY(SELECT key FROM latest WHERE value IS NULL))
    )
    INSERT INTO cell.rows SELECT key, value FROM latest WHERE value IS NOT NULL
    ON CONFLICT (key) DO UPDATE SET value = excluded.value;

    -- A written member adds one to its group's count, and a deleted one takes one away: see groups.py.
    -- The count's key is the member's, in another table and without the 52 bytes of its position.
    PERFORM cell.add_to_count(counts.key, counts.change) FROM (
        SELECT 'O'::bytea || substr(w.key, 2, length(w.key) - 53) AS key,
            sum(CASE WHEN w.value IS NULL THEN -1 ELSE 1 END) AS change
        FROM unnest(writing, written_keys, written_values) AS w (change, key, value)
        WHERE w.key > 'M'::bytea AND w.key < 'N'::bytea AND w.change <> ALL (stale)
        GROUP BY 1
    ) AS counts WHERE counts.change <> 0;

    -- This comes last, since the feed's readers cannot pass these positions until the transaction has ended.
    IF cardinality(feeding) > 0 THEN
        PERFORM cell.feed_add(stale, feeding, feed_entries, feed_places, feed_blocks);
    END IF;

    RETURN stale;
END
$$;
