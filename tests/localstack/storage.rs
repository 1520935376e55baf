//! Look-ups and publications of a warehouse in a bucket.

use super::emulator::{Emulator, unique};
use crate::harness::{Db, block_on};
use crate::iceberg::reader::assert_same;
use crate::look_ups::{assert_looks_up_cheaply, load_a_thousand_files, open};

#[test]
fn in_a_bucket_a_cold_look_up_reads_little_and_pyiceberg_reads_our_rows() {
    let bucket = unique("look-ups");
    let mut db = Db::new();
    let location = format!("s3://{bucket}/warehouse");
    let _emulator = block_on(async move {
        let emulator = Emulator::take().await;
        emulator.put(&bucket, Vec::new()).await;
        emulator
    });
    db.warehouse = open(location);
    load_a_thousand_files(&mut db);
    assert_looks_up_cheaply(&db, 1000, [0, 31_415, 99_999]);

    db.run("set fanout to 1; create table u as select * from t where n < 300; delete from u where n % 7 = 0");
    let location = db.lines("publish table u").remove(0);
    assert_same(&mut db, &location, "u", &["true", "n > 250"]);
}
