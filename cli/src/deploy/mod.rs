//! `mayfly deploy` and `mayfly destroy`.

mod package;
mod stack;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use clap::{Args, value_parser};
use mayfly_api::{StateMachine, TokenHash, new_token};
use mayfly_catalog::{Error, Result, SqlState, Store};
use mayfly_warehouse::bill::Prices;
use mayfly_warehouse::{Options, Warehouse};
use ring::digest::{SHA256, digest};

use package::Package;
use stack::{Description, Parameters, Stack, TEMPLATE};

const QUERY_DEFINITION: &str = include_str!("../../../statemachines/query.asl.json");
const MAINTAIN_DEFINITION: &str = include_str!("../../../statemachines/maintain.asl.json");
const LOAD_DEFINITION: &str = include_str!("../../../statemachines/load.asl.json");
const DATA_SUFFIX: &str = "-data";
const KMS_KEY: &str = "KmsKey";
const TOKEN_HASH: &str = "TokenHash";

/// An option that is not given keeps the value that it has in the stack.
#[derive(Args, Debug)]
pub struct DeployArgs {
    #[command(flatten)]
    names: Names,
    /// The functions, as a zip from `cargo lambda build` [default: build them in this checkout]
    #[arg(long, value_name = "FILE")]
    package: Option<PathBuf>,
    /// Other buckets that statements may read and write, in place of those named before; '' for none
    #[arg(long, value_name = "BUCKET,...", value_delimiter = ',', value_parser = bucket_name)]
    buckets: Option<Vec<String>>,
    /// Roles that statements may name in IAM_ROLE, in place of those named before; '' for none
    #[arg(long, value_name = "ARN,...", value_delimiter = ',', value_parser = |it: &str| arn(it, ":role/"))]
    roles: Option<Vec<String>>,
    /// Secrets that external schemas may name in SECRET_ARN, in place of those named before; '' for none
    #[arg(long, value_name = "ARN,...", value_delimiter = ',', value_parser = |it: &str| arn(it, ":secret:"))]
    secrets: Option<Vec<String>>,
    /// Lambda functions that external functions may call, in place of those named before; '' for none
    #[arg(long, value_name = "ARN,...", value_delimiter = ',', value_parser = |it: &str| arn(it, ":function:"))]
    lambdas: Option<Vec<String>>,
    /// Subnets for the functions that reach databases and brokers; '' for no VPC
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires = "security_groups")]
    subnets: Option<Vec<String>>,
    /// Those functions' security groups
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires = "subnets")]
    security_groups: Option<Vec<String>>,
    /// Memory of each function [at first: 2048]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(512..=10240))]
    memory_mb: Option<u32>,
    /// How long the API works on a request before it leaves it to the state machine [at first: 10000]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u32).range(0..=20_000))]
    handover_ms: Option<u32>,
    /// Prices for the bills that differ from those of us-east-1, such as '{"gb_second": 0.00002}'
    #[arg(long, value_name = "JSON")]
    prices: Option<String>,
    /// How long the functions' logs are kept, of the periods that CloudWatch offers [at first: 30]
    #[arg(long, value_name = "DAYS")]
    log_days: Option<u32>,
    /// When upkeep runs: 'rate(...)' or 'cron(...)' as EventBridge has them, or never [at first: 'rate(1 hour)']
    #[arg(long, value_name = "SCHEDULE", value_parser = schedule)]
    maintain: Option<String>,
    /// Buckets whose events start load jobs, if not those of --buckets; '*' for all of the account's, '' to undo
    #[arg(long, value_name = "BUCKET,...", value_delimiter = ',', value_parser = watched_bucket)]
    watch: Option<Vec<String>>,
    /// The timer that starts pipelines, sends their events and sweeps load jobs, once a minute [at first: on]
    #[arg(long, value_parser = ["on", "off"])]
    timer: Option<String>,
    /// Your KMS key, to encrypt what is written to the bucket from now on. It cannot be changed later
    #[arg(long, value_name = "ARN", value_parser = key_arn)]
    kms_key: Option<String>,
    /// Make a new admin token; the old one stops working
    #[arg(long)]
    rotate_token: bool,
}

#[derive(Args, Debug)]
pub struct DestroyArgs {
    #[command(flatten)]
    names: Names,
}

/// Creates or updates the stack. Standard output gets only `export` lines, for a shell to evaluate.
pub async fn deploy(args: DeployArgs) -> Result<()> {
    args.prices.as_deref().map(Prices::parse).transpose()?;
    let emulator = mayfly_catalog::aws::config().await.endpoint_url().map(|url| url.trim_end_matches('/').to_owned());
    let (data, compute) = args.names.stacks().await;
    let kept = compute.describe().await?.filter(Description::is_usable).map(|stack| stack.parameters);
    let package = args.package.as_deref().map_or_else(Package::build, Package::read)?;
    if emulator.is_none() {
        package.check_for_lambda()?;
    }

    let (bucket, mut settings) = match &kept {
        // The bucket's stack was deleted by hand. A new one would bring a new, empty bucket.
        Some(kept) if data.describe().await?.is_none() => {
            (kept.get("Bucket").cloned().unwrap_or_default(), kept.clone())
        }
        _ => {
            let old = data.describe().await?.and_then(|mut stack| stack.parameters.remove(KMS_KEY));
            let old = old.filter(|key| !key.is_empty());
            if let Some((old, _)) = old.as_ref().zip(args.kms_key.as_ref()).filter(|(old, new)| old != new) {
                return Err(invalid(format!("the bucket's objects need the key {old}; rotate that in KMS instead")));
            }
            // It is given no other parameters, so it shows the template's defaults.
            let key = old.or(args.kms_key.clone()).map(|key| (KMS_KEY.to_owned(), Some(key)));
            let data = data.apply(Parameters::from_iter(key)).await?;
            (data.output("Bucket")?.to_owned(), data.parameters)
        }
    };
    if args.buckets.iter().flatten().any(|name| *name == bucket) {
        return Err(invalid(format!("{bucket} is the warehouse's own bucket; --buckets is for others")));
    }
    let location = location_in(&bucket);
    Warehouse::open(&location, Options { create: true, ..Options::default() }).await?;

    let store = Store::open(&format!("s3://{bucket}")).await?;
    let token = (args.rotate_token || kept.is_none()).then(new_token);
    for (name, value) in kept.into_iter().flatten() {
        settings.entry(name).and_modify(|default| *default = value);
    }
    settings.retain(|name, _| name != TOKEN_HASH && name != "Revision");
    settings.extend(args.options());
    settings.extend([
        ("Bucket".into(), bucket),
        ("Architecture".into(), package.architecture().into()),
        ("PackageKey".into(), upload(&store, package.bytes, "zip").await?),
        ("QueryDefinitionKey".into(), upload(&store, QUERY_DEFINITION.into(), "asl.json").await?),
        ("LoadDefinitionKey".into(), upload(&store, LOAD_DEFINITION.into(), "asl.json").await?),
        ("MaintainDefinitionKey".into(), upload(&store, MAINTAIN_DEFINITION.into(), "asl.json").await?),
    ]);
    let revision = fingerprint(format!("{TEMPLATE}{settings:?}").as_bytes());
    let mut parameters: Parameters = settings.into_iter().map(|(name, value)| (name, Some(value))).collect();
    parameters.insert("Revision".into(), Some(revision));
    parameters.insert(TOKEN_HASH.into(), token.as_deref().map(|token| TokenHash::of(token).to_string()));
    let stack = compute.apply(parameters).await?;

    let endpoint = match emulator {
        Some(url) => format!("{url}{}", stack.output("GatewayPath")?),
        None => stack.output("Endpoint")?.to_owned(),
    };
    eprintln!("The warehouse is {location}\nThe state machine is {}", stack.output("StateMachine")?);
    eprintln!("Upkeep's state machine is {}", stack.output("MaintainMachine")?);
    eprintln!("The state machine of load jobs and pipelines is {}", stack.output("LoadMachine")?);
    // Setting a bucket's notifications replaces all that it has, so that is left to its owner.
    if args.buckets.iter().chain(&args.watch).flatten().any(|name| !name.is_empty()) {
        eprintln!("For load jobs to start as files land, turn on \"Amazon EventBridge\" in each bucket's properties.");
    }
    eprintln!("The console is at {endpoint}/console");
    match token {
        Some(_) => eprintln!("Keep the token: only its hash is stored, so it cannot be shown again."),
        None => eprintln!("The token is unchanged; --rotate-token makes a new one."),
    }
    println!("export MAYFLY_ENDPOINT={endpoint}");
    if let Some(token) = token {
        println!("export MAYFLY_TOKEN={token}");
    }
    Ok(())
}

/// Deletes everything but the bucket.
pub async fn destroy(DestroyArgs { names }: DestroyArgs) -> Result<()> {
    let (data, compute) = names.stacks().await;
    let Some(stack) = compute.describe().await? else {
        return Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("there is no stack named {}", names.stack)));
    };
    compute.delete(&stack).await?;
    if let Some(data) = data.describe().await? {
        eprintln!(
            "The data is kept in s3://{}/warehouse, and `mayfly deploy` will use it again.",
            data.output("Bucket")?
        );
    }
    Ok(())
}

impl DeployArgs {
    /// The template's parameters, for the options that were given.
    fn options(&self) -> BTreeMap<String, String> {
        let number = |value: Option<u32>| value.map(|value| value.to_string());
        let named = |names: &Vec<String>| names.iter().filter(|name| !name.is_empty()).cloned().collect::<Vec<_>>();
        let options = [
            ("OutsideBuckets", self.buckets.as_ref().map(|names| named(names).join(","))),
            ("OutsideRoles", self.roles.as_ref().map(|arns| named(arns).join(","))),
            ("OutsideSecrets", self.secrets.as_ref().map(|arns| named(arns).join(","))),
            ("OutsideFunctions", self.lambdas.as_ref().map(|arns| named(arns).join(","))),
            ("Subnets", self.subnets.as_ref().map(|ids| named(ids).join(","))),
            ("SecurityGroups", self.security_groups.as_ref().map(|ids| named(ids).join(","))),
            ("WatchedBuckets", self.watch.as_ref().map(|names| named(names).join(","))),
            (KMS_KEY, self.kms_key.clone()),
            ("Timer", self.timer.clone()),
            ("MemoryMb", number(self.memory_mb)),
            ("HandoverMs", number(self.handover_ms)),
            ("Prices", self.prices.clone()),
            ("LogDays", number(self.log_days)),
            ("MaintainSchedule", self.maintain.clone()),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}

#[derive(Args, Debug)]
struct Names {
    /// The CloudFormation stack. The bucket has one of its own, NAME-data
    #[arg(long, value_name = "NAME", default_value = "mayfly", value_parser = stack_name)]
    stack: String,
}

impl Names {
    /// The stack of the bucket, and that of everything else.
    async fn stacks(&self) -> (Stack, Stack) {
        (Stack::named(format!("{}{DATA_SUFFIX}", self.stack)).await, Stack::named(self.stack.clone()).await)
    }
}

/// The location of a stack's warehouse, and its query state machine.
pub async fn find(name: &str) -> Result<(String, StateMachine)> {
    let missing = || invalid(format!("there is no stack {name}; deploy it, or check the AWS account and region"));
    let stack = Stack::named(name.to_owned()).await.describe().await?.ok_or_else(missing)?;
    let machine = StateMachine::new(stack.output("StateMachine")?.to_owned()).await;
    Ok((location_in(stack.parameters.get("Bucket").ok_or_else(missing)?), machine))
}

fn location_in(bucket: &str) -> String {
    format!("s3://{bucket}/warehouse")
}

/// Stores a file under a name made from its content, unless it is there already. Returns the key.
async fn upload(store: &Store, bytes: Bytes, extension: &str) -> Result<String> {
    let key = format!("code/{}.{extension}", fingerprint(&bytes));
    if store.list(&key).await?.is_empty() {
        eprintln!("Uploading {} ({} kB)", store.locate(&key), bytes.len().div_ceil(1000));
        store.put(&key, bytes).await?;
    }
    Ok(key)
}

/// By `ring`, which is quick on a large package even in a development build.
fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(&digest(&SHA256, bytes).as_ref()[..16])
}

/// The name is part of those of the functions, which have 64 characters at most.
fn stack_name(name: &str) -> Result<String, &'static str> {
    if name.ends_with(DATA_SUFFIX) {
        return Err("a name that ends in -data belongs to the stack of a bucket");
    }
    let fits = name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let valid = fits && name.starts_with(|c: char| c.is_ascii_alphabetic());
    valid.then(|| name.to_owned()).ok_or("use up to 40 letters, digits and hyphens, starting with a letter")
}

/// The name goes into a policy, where a wildcard would open other buckets.
fn bucket_name(name: &str) -> Result<String, &'static str> {
    let name = name.trim().trim_start_matches("s3://").trim_end_matches('/');
    let valid = name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'));
    valid.then(|| name.to_owned()).ok_or("give a bucket's whole name, with no prefix or wildcard")
}

fn watched_bucket(name: &str) -> Result<String, &'static str> {
    if name == "*" { Ok(name.to_owned()) } else { bucket_name(name) }
}

/// It goes into a policy too.
fn key_arn(arn: &str) -> Result<String, &'static str> {
    let is_key = arn.starts_with("arn:") && arn.contains(":kms:") && arn.contains(":key/") && !arn.contains(['*', '?']);
    is_key.then(|| arn.to_owned()).ok_or("give a KMS key's whole ARN, and not an alias")
}

/// `kind` is how the name of its resource begins.
fn arn(arn: &str, kind: &str) -> Result<String, String> {
    let arn = arn.trim();
    let is_plain = arn.chars().all(|c| c.is_ascii_alphanumeric() || ":/+=.@_!-".contains(c));
    let valid = arn.is_empty() || is_plain && arn.starts_with("arn:") && arn.contains(kind);
    valid
        .then(|| arn.to_owned())
        .ok_or_else(|| format!("give a {}'s whole ARN, with no wildcard", kind.trim_matches([':', '/'])))
}

fn schedule(text: &str) -> Result<String, &'static str> {
    let is_expression = (text.starts_with("rate(") || text.starts_with("cron(")) && text.ends_with(')');
    (is_expression || text == "never")
        .then(|| text.to_owned())
        .ok_or("use 'rate(6 hours)', 'cron(0 3 * * ? *)' or never")
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
