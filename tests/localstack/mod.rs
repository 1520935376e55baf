//! The real functions, state machine and gateway, on the LocalStack of `infra/localstack/up`. `./test` runs these.

mod delta;
mod deploying;
mod emulator;
mod external;
mod groups;
mod loading;
mod peers;
mod serving;
mod statements;
mod storage;
mod teams;
mod tpch;
mod transactions;
mod unloading;
mod upkeep;
