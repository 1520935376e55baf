//! Grants, roles and policies, each tried by a user in a session of their own.

mod grants;
mod kinds;
mod loopholes;
mod policies;

use crate::harness::Db;
use crate::users::log_in;

/// The sessions of `admin`, `ann` and `bob`, after `admin` has run `script`.
fn team(script: &str) -> [Db; 3] {
    let mut admin = Db::new();
    admin.run("create user ann password 'Password1'; create user bob password 'Password1'");
    admin.run(script);
    let [ann, bob] = ["ann", "bob"].map(|name| log_in(&admin, name).unwrap());
    [admin, ann, bob]
}

impl Db {
    /// Each of the statements, which have semicolons between them.
    #[track_caller]
    fn is_denied(&mut self, script: &str) {
        for sql in mayfly_warehouse::split_script(script).unwrap() {
            let error = self.error(sql);
            assert_eq!(error.state.to_string(), "42501", "{sql}: {error}");
        }
    }
}
