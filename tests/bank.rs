//! Work for racing writers, in which every lost, doubled or partial commit leaves a trace.

use std::collections::BTreeSet;

use rand::Rng;

const ACCOUNTS: u32 = 4;

/// Its tables are in the schema `bank`.
pub const SETUP: &str = "create schema bank;
    create table bank.events (id int) sortkey (id);
    create table bank.trail (ids varchar(65535));
    insert into bank.trail values ('');
    create table bank.ledger (id int, account int, amount int) sortkey (account);
    create table bank.accounts (account int, balance int) sortkey (account);
    insert into bank.accounts values (0, 0), (1, 0), (2, 0), (3, 0)";

/// Each statement gives one column.
pub const AUDIT: [&str; 4] = [
    "select id from bank.events",
    "select ids from bank.trail",
    "select id from bank.ledger where amount > 0",
    "select balance - (select coalesce(sum(amount), 0) from bank.ledger l where l.account = a.account)
     from bank.accounts a",
];

/// One commit.
pub struct Operation {
    pub id: u32,
    pub statements: Vec<String>,
}

/// What the writers were told. An operation that is in neither set must not have committed.
#[derive(Debug, Default)]
pub struct Told {
    pub acknowledged: BTreeSet<u32>,
    pub in_doubt: BTreeSet<u32>,
}

impl Operation {
    /// An insert, an update or a transfer.
    pub fn random(id: u32, rng: &mut impl Rng) -> Self {
        let from = rng.random_range(0..ACCOUNTS);
        let (to, amount) = ((from + rng.random_range(1..ACCOUNTS)) % ACCOUNTS, rng.random_range(1..1000));
        let statements = match rng.random_range(0..3) {
            0 => vec![format!("insert into bank.events values ({id})")],
            1 => vec![format!("update bank.trail set ids = ids || ' {id}'")],
            _ => vec![
                "begin".into(),
                format!("update bank.accounts set balance = balance - {amount} where account = {from}"),
                format!("insert into bank.ledger values ({id}, {from}, -{amount}), ({id}, {to}, {amount})"),
                format!("update bank.accounts set balance = balance + {amount} where account = {to}"),
                "commit".into(),
            ],
        };
        Self { id, statements }
    }
}

impl Told {
    pub fn of_all(writers: impl IntoIterator<Item = Self>) -> Self {
        writers.into_iter().fold(Self::default(), |mut all, writer| {
            all.acknowledged.extend(writer.acknowledged);
            all.in_doubt.extend(writer.in_doubt);
            all
        })
    }

    /// Takes the cells that each statement of [`AUDIT`] gave.
    #[track_caller]
    pub fn verify(&self, [events, trail, ledger, differences]: [Vec<String>; 4]) {
        assert_eq!(differences, ["0"; ACCOUNTS as usize], "the balances are not the ledger's");
        assert_eq!(trail.len(), 1, "an updated row was lost or came back");
        let cells = [events, trail, ledger].concat().join(" ");
        let ids: Vec<u32> = cells.split_whitespace().map(|id| id.parse().unwrap()).collect();
        let stored: BTreeSet<u32> = ids.iter().copied().collect();
        assert_eq!(ids.len(), stored.len(), "a commit was doubled: {ids:?}");
        assert_eq!(&self.acknowledged - &stored, BTreeSet::new(), "acknowledged commits were lost");
        assert_eq!(&(&stored - &self.acknowledged) - &self.in_doubt, BTreeSet::new(), "refused writes were kept");
    }
}
