//! Results in a bucket. It is a folder's warehouse, served on loopback by enough of S3 to query it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use tokio::runtime::Runtime;

use crate::command::Sandbox;

#[derive(Default)]
struct Bucket {
    folder: PathBuf,
    /// The methods and top folders of the requests for `cache/` and `work/`.
    requests: Vec<String>,
    denies_cache: bool,
}

async fn serve(
    State(bucket): State<Arc<Mutex<Bucket>>>,
    (method, Path(key), headers): (Method, Path<String>, HeaderMap),
    body: Bytes,
) -> Response {
    let bucket = &mut *bucket.lock().unwrap();
    let (path, top) = (bucket.folder.join(&key), key.split('/').nth(1).unwrap());
    if ["cache", "work"].contains(&top) {
        bucket.requests.push(format!("{method} {top}"));
    }
    if top == "cache" && bucket.denies_cache {
        return StatusCode::FORBIDDEN.into_response();
    }
    let tag = [("etag", "1")];
    if method == Method::PUT {
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, body)).unwrap();
        return tag.into_response();
    }
    let Ok(content) = std::fs::read(path) else { return StatusCode::NOT_FOUND.into_response() };
    let Some(range) = headers.get("range") else { return (tag, content).into_response() };
    let (first, last) = range.to_str().unwrap().trim_start_matches("bytes=").split_once('-').unwrap();
    let (first, last) = (first.parse().unwrap(), last.parse::<usize>().unwrap().min(content.len() - 1));
    let range = [("content-range", format!("bytes {first}-{last}/{}", content.len()))];
    (StatusCode::PARTIAL_CONTENT, tag, range, content[first..=last].to_vec()).into_response()
}

#[test]
fn a_bucket_is_asked_only_about_large_work_and_a_hit_starts_no_wave() {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let sandbox = Sandbox::new().with("AWS_ENDPOINT_URL", &format!("http://{}", listener.local_addr().unwrap()));
    sandbox.json("create table t as select 1 as v; insert into t values (2)");
    let bucket = Arc::new(Mutex::new(Bucket { folder: sandbox.path(""), ..Bucket::default() }));
    let nothing_listed = any(async || "<ListBucketResult></ListBucketResult>");
    let router = Router::new().route("/lake", nothing_listed).route("/lake/{*key}", any(serve));
    runtime.spawn(axum::serve(listener, router.with_state(bucket.clone())).into_future());

    let sandbox = sandbox.with("MAYFLY_WAREHOUSE", "s3://lake/warehouse");
    let ask = |settings: &str| {
        let answer = sandbox.json(&format!("{settings} select sum(v) from t")).pop().unwrap();
        assert_eq!(answer["rows"][0][0], "3");
        (answer["stats"]["result_cache_hit"] == true, std::mem::take(&mut bucket.lock().unwrap().requests))
    };
    assert_eq!([ask(""), ask("")], [(false, vec![]), (false, vec![])]);

    let (hit, requests) = ask("set fanout to 2;");
    assert!(!hit && requests[0] == "GET cache" && requests[1] == "PUT work", "{requests:?}");
    assert_eq!(requests.iter().filter(|request| *request == "PUT cache").count(), 1);
    assert_eq!(ask("set fanout to 2;"), (true, vec!["GET cache".into()]));

    bucket.lock().unwrap().denies_cache = true;
    assert!(!ask("set fanout to 2;").0);
}
