//! The system tables about groups, roles and policies. A user sees their own roles, and no policies.

use itertools::Itertools;
use mayfly_catalog::{Attachment, Grantee, Policy, PolicyKind, Power, Role};
use mayfly_dialect::{DATABASE, array_text};
use serde_json::json;

use super::overview::{Overview, Relation};
use super::table::{Row, SystemTable};

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view("pg_group", "groname name, grosysid int4, grolist integer[]", |overview| {
        let members =
            |id| overview.users.iter().filter(move |it| it.groups.contains(id)).map(|it| Some(it.id.to_string()));
        overview.groups.iter().map(|(id, name)| row![name, *id, array_text(members(id))]).collect()
    }),
    SystemTable::view(
        "svv_roles",
        "role_id int4, role_name name, role_owner name, external_id name = NULL",
        |overview| roles(overview).map(|role| row![role.id, &role.name, overview.user_name(role.owner)]).collect(),
    ),
    SystemTable::view(
        "svv_role_grants",
        "role_id int4, role_name name, granted_role_id int4, granted_role_name name",
        |overview| {
            let pairs = roles(overview).flat_map(|role| role.roles.iter().map(move |id| (role, *id)));
            pairs.map(|(role, id)| row![role.id, &role.name, id, overview.identity(Grantee::Role(id)).0]).collect()
        },
    ),
    SystemTable::view(
        "svv_user_grants",
        "user_id int4, user_name name, role_id int4, role_name name, admin_option bool",
        |overview| {
            let users = overview.users.iter().filter(|user| sees_all(overview) || user.id == overview.who.id());
            let pairs = users.flat_map(|user| user.roles.iter().map(move |role| (user, role)));
            pairs
                .map(|(user, (id, option))| {
                    row![user.id, &user.name, *id, overview.identity(Grantee::Role(*id)).0, *option]
                })
                .collect()
        },
    ),
    SystemTable::view(
        "svv_system_privileges",
        "system_privilege name, identity_id int4, identity_name name, identity_type name = role",
        |overview| {
            let pairs = roles(overview).flat_map(|role| role.powers.iter().map(move |power| (role, power)));
            pairs.map(|(role, power)| row![power.to_string().to_uppercase(), role.id, &role.name]).collect()
        },
    ),
    SystemTable::view(
        "svv_rls_policy",
        "poldb name, polname name, polalias name, polatts text, polqual text, polenabled bool = t, polmodifiedby name,
        polmodifiedtime timestamp",
        |overview| {
            let row = |it: &Policy| {
                row![
                    DATABASE,
                    it.name(),
                    it.alias.as_ref(),
                    inputs(it),
                    expressions(it),
                    overview.user_name(it.modified_by),
                    it.modified
                ]
            };
            policies(overview, PolicyKind::Rows).map(row).collect()
        },
    ),
    SystemTable::view(
        "svv_masking_policy",
        "policy_database name, policy_name name, input_columns text, policy_expression text, policy_modified_by name,
        policy_modified_time timestamp",
        |overview| {
            let row = |it: &Policy| {
                row![DATABASE, it.name(), inputs(it), expressions(it), overview.user_name(it.modified_by), it.modified]
            };
            policies(overview, PolicyKind::Masking).map(row).collect()
        },
    ),
    SystemTable::view(
        "svv_rls_relation",
        "datname name, relschema name, relname name, relkind name, is_rls_on bool, is_rls_datashare_on bool = t,
        rls_conjunction_type name",
        |overview| {
            let row = |it: &Relation| {
                let protection = it.protection.as_ref().filter(|it| it.hides_rows)?;
                Some(row![
                    DATABASE,
                    &it.schema.name,
                    &it.name,
                    kind(it),
                    true,
                    if protection.takes_any { "or" } else { "and" }
                ])
            };
            protected(overview).filter_map(row).collect()
        },
    ),
    SystemTable::view(
        "svv_rls_attached_policy",
        "relschema name, relname name, relkind name, polname name, grantor name, grantee name, granteekind name,
        is_pol_on bool = t, is_rls_on bool, rls_conjunction_type name",
        |overview| {
            attachments(overview, PolicyKind::Rows, |on, it| {
                let (is_on, takes_any) =
                    on.protection.as_ref().map_or((false, false), |it| (it.hides_rows, it.takes_any));
                [
                    row![&on.schema.name, &on.name, kind(on), &it.policy],
                    parties(overview, it),
                    row![is_on, if takes_any { "or" } else { "and" }],
                ]
                .concat()
            })
        },
    ),
    SystemTable::view(
        "svv_attached_masking_policy",
        "policy_name name, schema_name name, table_name name, table_type name, grantor name, grantee name,
        grantee_type name, priority int4, input_columns text, output_columns text",
        |overview| {
            attachments(overview, PolicyKind::Masking, |on, it| {
                let names = |ids| json!(on.pick(ids).map(|(_, column)| &column.name).collect_vec()).to_string();
                [
                    row![&it.policy, &on.schema.name, &on.name, kind(on)],
                    parties(overview, it),
                    row![it.priority, names(&it.inputs), names(&it.outputs)],
                ]
                .concat()
            })
        },
    ),
];

fn sees_all(overview: &Overview) -> bool {
    overview.who.is_security_admin() || overview.who.has(Power::AccessSystemTable)
}

fn roles(overview: &Overview) -> impl Iterator<Item = &Role> {
    let is_own = |role: &&Role| overview.who.roles.contains(&role.id) || role.owner == overview.who.id();
    overview.roles.values().map(|role| &**role).filter(move |role| sees_all(overview) || is_own(role))
}

fn policies(overview: &Overview, kind: PolicyKind) -> impl Iterator<Item = &Policy> {
    overview.policies.iter().map(|it| &**it).filter(move |it| it.kind == kind && overview.who.is_security_admin())
}

fn protected(overview: &Overview) -> impl Iterator<Item = &Relation> {
    overview.relations.iter().chain(&overview.unseen.relations).filter(|_| overview.who.is_security_admin())
}

fn attachments(overview: &Overview, kind: PolicyKind, row: impl Fn(&Relation, &Attachment) -> Row) -> Vec<Row> {
    let all =
        protected(overview).flat_map(|on| on.protection.iter().flat_map(|it| &it.attachments).map(move |it| (on, it)));
    all.filter(|(_, it)| it.kind == kind).map(|(on, it)| row(on, it)).collect()
}

fn parties(overview: &Overview, attachment: &Attachment) -> Row {
    let (name, class) = overview.identity(attachment.grantee);
    row![overview.user_name(attachment.grantor), name, class]
}

fn kind(relation: &Relation) -> String {
    relation.kind().to_ascii_lowercase()
}

fn inputs(policy: &Policy) -> String {
    json!(policy.inputs.iter().map(|(name, it)| json!({"colname": name, "type": it.to_string()})).collect_vec())
        .to_string()
}

fn expressions(policy: &Policy) -> &str {
    policy.view.sql.trim_start_matches("SELECT ")
}
