//! Flipped bits and lost objects: `check` finds each, and no statement gives wrong rows.

use std::fs;

use mayfly_catalog::{Error, SqlState};
use mayfly_warehouse::{Options, Progress, Warehouse};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::command::{Sandbox, rows_of};
use crate::harness::block_on;

const QUERIES: &str = "set enable_result_cache_for_session to off;
    select * from t order by id; select sum(id), max(note) from t where user_id = 17;
    set fanout to 2; select count(*), sum(user_id) from t";

/// A warehouse with every kind of object.
fn filled() -> Sandbox {
    let sandbox = Sandbox::new();
    let rows =
        |from| (from..from + 40).map(|n| format!("({}, 'note {n}')", n * 17 % 1009)).collect::<Vec<_>>().join(", ");
    sandbox.json(&format!(
        "create table t (id int identity(1, 1), user_id int, note varchar);
         insert into t (user_id, note) values {}; insert into t (user_id, note) values {};
         create table gone as select 1 as n; create snapshot s; drop table gone;
         delete from t where user_id = 34; publish table t; {}",
        rows(0),
        rows(40),
        "create schema x; drop schema x;".repeat(20),
    ));
    sandbox
}

/// Those that are live.
fn objects(sandbox: &Sandbox) -> Vec<String> {
    let manifests: Vec<_> =
        sandbox.files("warehouse/meta").iter().flat_map(|it| fs::read(sandbox.path(it)).unwrap()).collect();
    // A write's own sketches are garbage at once if its commit merges them with others.
    let is_listed = |file: &str| String::from_utf8_lossy(&manifests).contains(file.trim_start_matches("warehouse/"));
    let mut objects = sandbox.files("warehouse");
    objects.retain(|file| file != "warehouse/lock" && (!file.ends_with(".sketches") || is_listed(file)));
    for kind in [
        "/head",
        "/log/",
        "/directory/",
        "/manifest/",
        ".parquet",
        ".deletes",
        ".sketches",
        ".avro",
        ".json",
        "/sequences/",
    ] {
        assert!(objects.iter().any(|object| object.contains(kind)), "no {kind} among {objects:?}");
    }
    objects
}

/// Checks in a process that has read the sound objects before, so that a cache would hide the damage.
fn problems(warehouse: &Warehouse) -> Vec<Error> {
    let warehouse = warehouse.clone();
    match block_on(async move { warehouse.check(&Progress::default()).await }) {
        Ok(checked) => checked.problems.into_iter().map(|problem| problem.error).collect(),
        Err(error) => vec![error],
    }
}

/// `FLIPS=100000` flips a bit of every byte.
#[test]
fn check_finds_a_flipped_bit_anywhere_and_an_object_that_is_cut_or_lost() {
    let (sandbox, mut rng) = (filled(), StdRng::seed_from_u64(1));
    let flips = std::env::var("FLIPS").map_or(4, |count| count.parse().unwrap());
    let location = sandbox.path("warehouse").display().to_string();
    let warehouse = block_on(async move { Warehouse::open(&location, Options::default()).await }).unwrap();
    assert_eq!(problems(&warehouse), []);
    for object in objects(&sandbox) {
        let sound = fs::read(sandbox.path(&object)).unwrap();
        let is_found = |damage: String| {
            let problems = problems(&warehouse);
            assert!(problems.iter().any(|it| it.message.contains(&object)), "{object}, {damage}: {problems:?}");
        };
        let places = rand::seq::index::sample(&mut rng, sound.len(), sound.len().min(flips));
        for at in places.into_iter().chain([0, sound.len() - 1]) {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << rng.random_range(0..8);
            sandbox.write(&object, bytes);
            is_found(format!("byte {at}"));
        }
        sandbox.write(&object, &sound[..sound.len() - 1]);
        is_found("cut".into());
        fs::remove_file(sandbox.path(&object)).unwrap();
        if !object.ends_with("/head") && !object.ends_with(".entries") {
            is_found("lost".into());
        }
        sandbox.write(&object, sound);
    }
    assert_eq!(problems(&warehouse), []);
}

#[test]
fn a_flipped_bit_gives_an_error_that_names_the_object_and_never_wrong_rows() {
    let (sandbox, mut rng) = (filled(), StdRng::seed_from_u64(2));
    let expected: Vec<_> = sandbox.json(QUERIES).iter().map(rows_of).collect();
    let mut noticed = Vec::new();
    for object in objects(&sandbox).into_iter().filter(|object| !object.contains("/iceberg/")) {
        let sound = fs::read(sandbox.path(&object)).unwrap();
        for at in [sound.len().min(20) - 1, rng.random_range(0..sound.len())] {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << rng.random_range(0..8);
            let run = sandbox.write(&object, bytes).run(&["sql", "--format", "json", "-c", QUERIES]);
            let rows: Vec<_> = run.stdout.lines().map(|line| rows_of(&serde_json::from_str(line).unwrap())).collect();
            assert!(expected.starts_with(&rows), "{object}, byte {at}");
            if rows.len() < expected.len() {
                run.failed(&SqlState::DATA_CORRUPTED.to_string(), &[&object]);
                noticed.push(object.clone());
            }
        }
        sandbox.write(&object, sound);
    }
    for kind in ["/head", "/directory/", "/manifest/", ".parquet", ".deletes"] {
        assert!(noticed.iter().any(|object| object.contains(kind)), "no {kind} among {noticed:?}");
    }
    assert_eq!(sandbox.rows("insert into t (user_id) values (1); select count(*) from t"), ["80"]);
    sandbox.run(&["check"]).succeeded();
}

#[test]
fn the_command_lists_every_problem_with_its_table_and_upkeep_deletes_nothing_past_damaged_metadata() {
    let sandbox = filled();
    assert!(sandbox.run(&["check"]).succeeded().starts_with("No problems in "));
    let files: Vec<_> = sandbox.files("warehouse/data").into_iter().filter(|file| file.ends_with(".parquet")).collect();
    for file in &files {
        sandbox.write(file, [fs::read(sandbox.path(file)).unwrap(), vec![0]].concat());
    }
    let run = sandbox.run(&["check"]);
    assert!(run.status == Some(1) && files.iter().all(|file| run.stderr.contains(file)), "{}", run.stderr);
    let parts = ["XX001: table public.gone: ", "XX001: table public.t: ", &format!("{} problems in", files.len())];
    assert!(parts.iter().all(|part| run.stderr.contains(part)), "{}", run.stderr);

    sandbox.json("alter database dev set history retention 0 days");
    sandbox.files("warehouse/meta/manifest").iter().for_each(|file| _ = sandbox.write(file, "damaged"));
    let before = sandbox.files("warehouse/data");
    assert_eq!(sandbox.run(&["maintain"]).status, Some(1));
    assert_eq!(sandbox.files("warehouse/data"), before);
}
