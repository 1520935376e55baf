CREATE TABLE accounts (id int, name varchar(20), balance decimal(10, 2), day int);
CREATE TABLE loads (day int, staged int, merged int, note varchar(40));
CREATE TABLE feed (day int, id int, name varchar(20), amount decimal(10, 2));
INSERT INTO feed VALUES (1, 1, 'O''Hara', 10.50), (1, 2, NULL, 5), (1, 1, 'O''Hara', 0.25), (2, 2, 'Émile', -7.75),
    (2, 3, 'a"b', NULL), (4, 1, 'x; --', 1), (5, 9, 'undone', 1), (6, 4, 'last', 3);

CREATE PROCEDURE merge_day(wanted int, target varchar, INOUT total int) AS $body$
DECLARE
    staged int;
    merged int;
    stage CONSTANT varchar(30) := 'stage_' || wanted;
BEGIN
    EXECUTE 'CREATE TEMP TABLE ' || quote_ident(stage) || ' AS SELECT id, max(name) AS name, '
        || 'coalesce(sum(amount), 0) AS amount FROM feed WHERE day = ' || wanted || ' GROUP BY id';
    EXECUTE 'SELECT count(*) FROM ' || stage INTO staged;
    IF staged = 0 THEN
        INSERT INTO loads (day, staged, note) VALUES (wanted, staged, 'nothing in ' || quote_literal(stage));
    ELSE
        EXECUTE 'MERGE INTO ' || quote_ident(target) || ' USING ' || stage || ' s ON ' || target || '.id = s.id
            WHEN MATCHED THEN UPDATE SET name = s.name, balance = balance + s.amount, day = ' || wanted || '
            WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.name, s.amount, ' || wanted || ')';
        GET DIAGNOSTICS merged = ROW_COUNT;
        INSERT INTO loads (day, staged, merged) VALUES (wanted, staged, merged);
        total := total + merged;
    END IF;
    EXECUTE 'DROP TABLE ' || stage;
END;
$body$ LANGUAGE plpgsql;

CREATE PROCEDURE load_days(last_day int) AS $$
DECLARE
    total int := 0;
    debtor record;
BEGIN
    FOR today IN 1..last_day LOOP
        CALL merge_day(today, 'accounts', total);
        IF today = 5 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP;
    FOR debtor IN SELECT id, balance FROM accounts WHERE balance <= 0 ORDER BY id LOOP
        UPDATE accounts SET name = name || ' owes ' || -debtor.balance WHERE id = debtor.id;
    END LOOP;
    INSERT INTO loads (day, merged, note) VALUES (99, total, 'in all');
END;
$$ LANGUAGE plpgsql;
