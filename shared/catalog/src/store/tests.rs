//! A bucket whose answers take scripted times, on a paused clock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::client::{HttpClient, HttpError, HttpRequest, HttpRequestBody, HttpResponse, HttpService};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep};

use super::pace::Watched;
use super::{Backend, Store};
use crate::{Span, SqlState};

const USUAL: Duration = Duration::from_millis(30);
const STALL: Duration = Duration::from_secs(2);
const MB: u64 = 1 << 20;

#[tokio::test(start_paused = true)]
async fn a_new_process_hedges_its_first_request_and_a_stalled_hedge() {
    let (store, _) = scripted(|number| Fate::after(if number < 2 { STALL } else { USUAL })).await;
    let took = time(read(&store, 0..10)).await;
    assert!(took < Duration::from_millis(250), "{took:?}");
    assert_eq!(store.requests().gets, 3);
}

#[tokio::test(start_paused = true)]
async fn a_hundredth_of_requests_stalling_slows_no_query_by_half() {
    // Metadata, then a wave: tickets, a scan with eight reads ahead, outputs, receipts; then the scratch goes.
    async fn query(stalls: f64, seed: u64) -> (Duration, u64) {
        let mut dice = SmallRng::seed_from_u64(seed);
        let (store, _) = scripted(move |_| Fate::after(if dice.random_bool(stalls) { STALL } else { USUAL })).await;
        let took = time(async {
            store.get_versioned("data", None).await.unwrap();
            for _ in 0..5 {
                read(&store, 0..10).await;
            }
            store.add_scratch("work/1/tickets", Bytes::new()).await.unwrap();
            stream::iter(0..64).map(|_| store.get_range("data", 0..10)).buffered(8).count().await;
            let keys = ["work/1/a", "work/1/b", "work/1/c", "work/1/d"];
            try_join_all(keys.map(|key| store.add_scratch(key, "rows".into()))).await.unwrap();
            try_join_all(keys.map(|key| store.read(key, Span::of(0, b"rows")))).await.unwrap();
            store.delete_folder("work/1").await.unwrap();
        });
        (took.await, store.requests().gets + store.requests().puts)
    }
    let (calm, requests) = query(0.0, 0).await;
    assert_eq!(requests, 80);
    let runs = join_all((0..200).map(|seed| query(0.01, seed))).await;
    let hedges: u64 = runs.iter().map(|(_, made)| made - requests).sum();
    assert!((100..250).contains(&hedges), "{hedges}");
    let slowest = runs.iter().map(|(took, _)| *took).max().unwrap();
    assert!(slowest <= calm * 3 / 2, "{slowest:?} against {calm:?}");
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_turns_slow_for_all_gets_few_more_requests() {
    let (store, _) = scripted(|number| Fate::after(if number < 100 { USUAL } else { STALL })).await;
    stream::iter(0..1000).map(|_| store.get_range("data", 0..10)).buffered(16).count().await;
    assert!((1001..1050).contains(&store.requests().gets), "{:?}", store.requests());
}

#[tokio::test(start_paused = true)]
async fn a_body_is_hedged_when_it_stops_and_not_while_it_trickles() {
    let (store, _) = scripted(|_| Fate { between_chunks: USUAL, ..Fate::after(USUAL) }).await;
    assert!(time(read(&store, 0..8 * MB)).await > 8 * USUAL);
    assert_eq!(store.requests().gets, 1);

    let pause = |number| if number == 0 { STALL } else { Duration::ZERO };
    let (store, _) = scripted(move |number| Fate { between_chunks: pause(number), ..Fate::after(USUAL) }).await;
    assert!(time(read(&store, 0..2 * MB)).await < 5 * USUAL);
    assert_eq!(store.requests().gets, 2);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_fails_leaves_the_first_try_to_answer() {
    let (store, _) =
        scripted(|number| Fate { fails: number > 0, ..Fate::after(STALL / (1 + 99 * number as u32)) }).await;
    assert_eq!(time(read(&store, 0..10)).await.as_secs(), STALL.as_secs());

    let (store, _) = scripted(|_| Fate { fails: true, ..Fate::after(STALL) }).await;
    assert_eq!(store.get("data").await.unwrap_err().state, SqlState::IO_ERROR);
}

#[tokio::test(start_paused = true)]
async fn only_writes_under_new_names_are_hedged() {
    let (store, bucket) = scripted(|_| Fate::after(STALL)).await;
    store.put("counter", "1".into()).await.unwrap();
    store.put_scratch("alive", "1".into()).await.unwrap();
    assert!(store.create("claim", "1".into()).await.unwrap());
    store.update("counter", |_| Ok(Some("2".into()))).await.unwrap();
    store.add("large", vec![0; 17 << 20].into()).await.unwrap();
    assert_eq!(store.requests().puts, 5);
    let before = bucket.requests.load(Relaxed);
    store.delete_keys(&["claim"]).await.unwrap();
    assert_eq!(bucket.requests.load(Relaxed), before + 1);

    let (store, _) = scripted(|number| Fate::after(if number == 0 { STALL } else { USUAL })).await;
    assert!(time(store.add("new", "rows".into())).await < STALL / 8);
    assert_eq!((store.requests().puts, store.get("new").await.unwrap()), (2, Some("rows".into())));
}

#[tokio::test(start_paused = true)]
async fn after_a_slow_down_nothing_is_hedged_and_fewer_reads_are_under_way() {
    #[derive(Debug)]
    struct SlowDown;
    #[async_trait]
    impl HttpService for SlowDown {
        async fn call(&self, _: HttpRequest) -> Result<HttpResponse, HttpError> {
            let mut response = HttpResponse::new(Bytes::new().into());
            *response.status_mut() = 503.try_into().unwrap();
            Ok(response)
        }
    }
    let (store, bucket) = scripted(|_| Fate::after(STALL / 2)).await;
    let Backend::Bucket(own) = &store.backend else { unreachable!() };
    let watched = Watched { client: HttpClient::new(SlowDown), pace: own.clients.pace.clone() };
    watched.call(HttpRequest::new(HttpRequestBody::empty())).await.unwrap();
    let reads = time(try_join_all((0..32).map(|_| store.get_range("data", 0..10)))).await;
    assert_eq!((reads.as_secs(), bucket.requests.load(Relaxed)), (STALL.as_secs(), 32));
}

#[tokio::test(start_paused = true)]
async fn sixteen_large_reads_are_under_way_at_once() {
    let (store, _) = scripted(|_| Fate::after(USUAL)).await;
    let rounds = async |reads, bytes| {
        let all = (0..reads).map(|_| store.get_range("data", 0..bytes).map(drop));
        time(join_all(all)).await.as_millis() / USUAL.as_millis()
    };
    assert_eq!([rounds(16, 8 * MB).await, rounds(17, 8 * MB).await, rounds(64, 10).await], [1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn readers_of_one_object_share_requests() {
    let (store, _) = scripted(|_| Fate::after(USUAL)).await;
    let requests = async |ranges: Vec<std::ops::Range<u64>>| {
        let store = store.metered();
        join_all(ranges.into_iter().map(|range| read(&store, range))).await;
        store.requests().gets
    };
    assert_eq!(requests(vec![MB..MB + 5, 0..10, 5..20, 0..10]).await, 1);
    assert_eq!(requests(vec![0..10, 2 * MB..2 * MB + 5]).await, 2);
    assert_eq!(requests((0..12).map(|at| at * MB..(at + 1) * MB).collect()).await, 2);

    // One reader's damage is not another's.
    let (damaged, ()) = tokio::join!(store.read("data", Span::of(0, b"other")), read(&store, 5..10));
    assert_eq!(damaged.unwrap_err().state, SqlState::DATA_CORRUPTED);
}

#[tokio::test(start_paused = true)]
async fn a_read_goes_on_while_its_reader_is_busy_and_ends_when_that_has_gone() {
    let (store, _) = scripted(|_| Fate::after(USUAL)).await;
    let mut ahead = Box::pin(read(&store, 0..10));
    assert!(futures::poll!(&mut ahead).is_pending());
    sleep(2 * USUAL).await;
    assert_eq!(time(ahead).await, Duration::ZERO);

    let (store, _) = scripted(|_| Fate::after(STALL)).await;
    assert!(tokio::time::timeout(USUAL, read(&store, 0..10)).await.is_err());
    sleep(STALL).await;
    assert_eq!(store.requests().gets, 1);
}

async fn time<T>(work: impl Future<Output = T>) -> Duration {
    let began = Instant::now();
    work.await;
    began.elapsed()
}

fn content() -> Bytes {
    static CONTENT: std::sync::LazyLock<Bytes> =
        std::sync::LazyLock::new(|| (0..251u8).collect::<Vec<_>>().repeat(13 * MB as usize / 251).into());
    CONTENT.clone()
}

async fn read(store: &Store, range: std::ops::Range<u64>) {
    let expected = content().slice(range.start as usize..range.end as usize);
    assert!(store.read("data", Span::of(range.start, &expected)).await.unwrap() == expected);
}

/// A store with one object, `data`. `script` is given each request's number.
async fn scripted(script: impl FnMut(usize) -> Fate + Send + 'static) -> (Store, Scripted) {
    let bucket = Scripted { objects: Arc::default(), requests: Arc::default(), script: Arc::new(Mutex::new(script)) };
    bucket.objects.put(&"data".into(), content().into()).await.unwrap();
    (Store::on_client(Arc::new(bucket.clone())), bucket)
}

struct Fate {
    latency: Duration,
    between_chunks: Duration,
    fails: bool,
}

impl Fate {
    fn after(latency: Duration) -> Self {
        Self { latency, between_chunks: Duration::ZERO, fails: false }
    }
}

#[derive(Clone)]
struct Scripted {
    objects: Arc<InMemory>,
    requests: Arc<AtomicUsize>,
    script: Arc<Mutex<dyn FnMut(usize) -> Fate + Send>>,
}

impl Scripted {
    async fn arrive(&self) -> Result<Fate> {
        let fate = self.script.lock()(self.requests.fetch_add(1, Relaxed));
        sleep(fate.latency).await;
        if fate.fails { Err(Error::Generic { store: "S3", source: "500".into() }) } else { Ok(fate) }
    }
}

#[async_trait]
impl ObjectStore for Scripted {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.arrive().await?;
        self.objects.put_opts(path, payload, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let pause = self.arrive().await?.between_chunks;
        let object = self.objects.get_opts(path, options).await?;
        if pause.is_zero() {
            return Ok(object);
        }
        let (meta, range, bytes) = (object.meta.clone(), object.range.clone(), object.bytes().await?);
        let chunks: Vec<_> = bytes.chunks(MB as usize).map(|chunk| bytes.slice_ref(chunk)).collect();
        let body = stream::iter(chunks).then(move |chunk| sleep(pause).map(|()| Ok(chunk)));
        Ok(GetResult { payload: GetResultPayload::Stream(body.boxed()), meta, range, attributes: Attributes::new() })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let bucket = self.clone();
        async move { bucket.arrive().await.map(|_| bucket.objects.delete_stream(paths)) }
            .into_stream()
            .try_flatten()
            .boxed()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("no test uploads in parts")
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!("a store lists by pages")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("a store lists by pages")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("a store copies nothing")
    }
}

#[async_trait]
impl PaginatedListStore for Scripted {
    async fn list_paginated(&self, prefix: Option<&str>, _: PaginatedListOptions) -> Result<PaginatedListResult> {
        self.arrive().await?;
        let result = self.objects.list_with_delimiter(prefix.map(Path::from).as_ref()).await?;
        Ok(PaginatedListResult { result, page_token: None })
    }
}

impl fmt::Debug for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.requests.fmt(f)
    }
}

impl fmt::Display for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("scripted bucket")
    }
}
