-- Adds to the count of a group (specs/store.md). A count is the sum of its parts, which are the rows under its key.
-- A transaction takes over the parts that no other holds and leaves one in their place. So it never waits, and a
-- count has no more parts than transactions have changed it at one time.
CREATE FUNCTION cell.add_to_count(count_key bytea, change bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH taken AS (
        DELETE FROM cell.rows WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM cell.rows WHERE key > count_key AND key < count_key || '\xff'::bytea
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING ('x' || encode(value, 'hex'))::bit(64)::bigint AS part
    ), total AS (
        SELECT (change + coalesce(sum(part), 0))::bigint AS total FROM taken
    )
    INSERT INTO cell.rows SELECT count_key || int8send(txid_current()), int8send(total) FROM total WHERE total <> 0;
END
$$;
