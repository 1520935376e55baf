//! The kinds of statement, by names such as `Insert` and `Pipeline.Create`.

use strum::VariantNames;

use super::{Control, Statement};
use crate::{
    Alteration, CopyJob, Cursor, Datashares, External, FunctionStatement, Grants, History, MaterializedViews, Models,
    PipelineStatement, Policies, Prepared, Roles, Tuning, Users, Verb, Workgroups,
};

/// The variants of [`Statement`] that have kinds of their own, each with those and a pattern that finds which.
macro_rules! families {
    ($($family:ident: $kinds:ty, $pattern:pat => $kind:expr;)*) => {
        impl Statement {
            pub fn kind(&self) -> String {
                match self {
                    $(Self::$family($pattern) => format!("{}.{}", stringify!($family), <&str>::from($kind)),)*
                    _ => <&str>::from(self).to_owned(),
                }
            }

            pub fn kinds() -> Vec<String> {
                let within = |family: &str, kinds: &[&str]| kinds.iter().map(|it| format!("{family}.{it}")).collect();
                let kinds = |name: &&str| match *name {
                    $(stringify!($family) => within(name, <$kinds>::VARIANTS),)*
                    _ => vec![(*name).to_owned()],
                };
                Self::VARIANTS.iter().flat_map(kinds).collect()
            }
        }
    };
}

families! {
    Alter: Alteration, it => &it.alteration;
    Change: Verb, it => it.verb;
    Control: Control, it => it;
    CopyJob: CopyJob, it => it;
    Cursor: Cursor, it => it;
    Datashares: Datashares, it => it;
    External: External, it => it;
    Function: FunctionStatement, it => it;
    Grants: Grants, it => it;
    History: History, it => it;
    MaterializedViews: MaterializedViews, it => it;
    Models: Models, it => it;
    Pipeline: PipelineStatement, it => it;
    Policies: Policies, it => it;
    Prepared: Prepared, it => it;
    Roles: Roles, it => it;
    Tuning: Tuning, it => it;
    Users: Users, it => it;
    Workgroups: Workgroups, it => it;
}
