-- Format 2. `rows` holds the same keys and values as any other store (specs/store.md).

CREATE TABLE cell.format (version integer NOT NULL, upgrading boolean NOT NULL DEFAULT false);
INSERT INTO cell.format VALUES (2);

CREATE TABLE cell.rows (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (fillfactor = 80);

-- Which cells have just been offered to some worker, as of which head. Losing a loan costs only a wasted claim.
-- It also holds a reminder of each commit that has not been announced yet; see notices.py.
CREATE UNLOGGED TABLE cell.loans (key bytea PRIMARY KEY, head bytea NOT NULL, until timestamptz NOT NULL);
