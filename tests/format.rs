//! A warehouse that version 1 of the format wrote. files/format_1.sql says what is in it.

use std::process::Command;

use crate::command::{Sandbox, rows_of};

fn copied() -> Sandbox {
    let (sandbox, fixture) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/files/format_1"));
    assert!(Command::new("cp").args(["-R", fixture]).arg(sandbox.path("warehouse")).status().unwrap().success());
    sandbox
}

#[track_caller]
fn assert_rows(sandbox: &Sandbox, cases: &[(&str, &[&str])]) {
    let script: Vec<_> = cases.iter().map(|(sql, _)| *sql).collect();
    for ((sql, rows), answer) in cases.iter().zip(sandbox.json(&script.join(";"))) {
        assert_eq!(rows_of(&answer), *rows, "{sql}");
    }
}

#[test]
fn version_1_is_sound_and_gives_its_rows() {
    let sandbox = copied();
    sandbox.run(&["check"]).succeeded();
    let lowest = "-32768|-2147483648|-9223372036854775807|-9999999.99|-99999999999999.9999|\
        -9999999999999999999999999999.9999999999|-1.5|-Infinity|f|a   |ends in a blank |6162|\
        0001-01-01|00:00:00|23:02:03+00|1969-12-31 23:59:59.999999|1999-12-31 18:30:00+00";
    let highest = "32767|2147483647|9223372036854775807|0.01|0.0001|0.0000000001|NaN|0.1|t|abcd|\
        zwölf 十二 and then more than the forty-eight bytes of a zone|7a|\
        9999-12-31|23:59:59.999999|12:00:00+00|2038-01-19 03:14:08|2024-02-29 12:00:00+00";
    let references = || (0..200).map(|n| n * 37 % 1009);
    let kept = || references().filter(|reference| *reference >= 100);
    let loaded = format!("200|{}|0", references().sum::<i32>());
    let firsts = (0..200).filter(|n| n * 37 % 1009 >= 100 && (*n >= 100 || n % 2 == 0)).count();
    assert_rows(
        &sandbox,
        &[
            ("select * from every_type order by small", &[lowest, highest, &["NULL"; 17].join("|")]),
            (
                "select small from every_type where text = 'ends in a blank' or single > 1e38 order by 1",
                &["-32768", "32767"],
            ),
            (
                "select count(*), sum(reference), max(channel) from shop.orders",
                &[&format!("{}|{}|web", kept().count(), kept().sum::<i32>())],
            ),
            (
                "select day, customer, note, channel from shop.orders where reference = 111",
                &["2020-01-04|2|updated|web"],
            ),
            ("select count(*), sum(code), max(doomed) from shop.copy", &[&loaded]),
            ("select count(*), sum(code), max(doomed) from shop.orders version as of 'loaded'", &[&loaded]),
            ("select count(*), max(id) from shop.orders version as of 11", &["100|595"]),
            ("select * from shop.buyers order by id", &["1|Ada", "2|Grace", "3|Edsger"]),
            (
                "select * from shop.totals order by who",
                &[&format!("Ada|{firsts}"), &format!("Grace|{}", kept().count() - firsts)],
            ),
            ("select * from late", &["7"]),
            ("select * from counted order by id", &["1|one", "2|two", "50|fifty"]),
            ("show history retention", &["3650 days"]),
        ],
    );
    let definition = sandbox.rows("show table shop.orders").concat().to_lowercase();
    for part in
        ["identity(100, 5)", "varying(30)", "'none'", "shop.buyers", "sortkey", "what was ordered", "once called code"]
    {
        assert!(definition.contains(part), "no {part} in {definition}");
    }
    // Both of the clone's files have this value within their zones, so only the stored sketches can rule one out.
    let look_up = sandbox.json("select day from shop.copy where code = 370").remove(0);
    assert_eq!((rows_of(&look_up), &look_up["stats"]["files_scanned"]), (vec!["2020-01-11".into()], &1.into()));
    sandbox.fails("drop table shop.buyers", "2BP01", &["totals"]);
}

#[test]
fn version_1_can_be_written_restored_and_kept_up() {
    let sandbox = copied();
    sandbox.json(
        "restore table dropped; restore table shop.copy to version as of 14; delete from shop.copy where code > 0;
         begin; insert into shop.orders (reference) values (-1); delete from shop.orders where reference > 111; commit;
         alter database dev set history retention 0 days",
    );
    let printed = sandbox.run(&["maintain"]).succeeded();
    // Its publication names the place from which it was copied.
    assert!(
        printed.contains("shop.orders was vacuumed") && printed.contains("public.digits was published"),
        "{printed}"
    );
    sandbox.run(&["check"]).succeeded();
    assert_rows(
        &sandbox,
        &[
            ("select * from dropped", &["back again"]),
            ("select id, note, channel from shop.orders where reference < 0", &["1100|none|web"]),
            ("select max(reference) from shop.orders", &["111"]),
            ("select count(*) from shop.copy", &["1"]),
            ("select count(*) from shop.orders version as of 'loaded'", &["200"]),
        ],
    );
}
