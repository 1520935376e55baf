//! The console's files, which are part of the binary. They hold no data, so anybody may read them.

use axum::Router;
use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../../console/", $name)))),*] };
}

const PAGE: &str = include_str!("../../../console/index.html");
#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "api.js", "bill.js", "chart.js", "csv.js", "dom.js", "editor.js", "format.js", "grid.js", "history.js", "main.js",
    "pipelines.js", "query.js", "results.js", "schema.js", "stages.js", "style.css", "icon.svg",
    "vendor/ace-1.45.2/ace.js", "vendor/ace-1.45.2/ext-language_tools.js", "vendor/ace-1.45.2/ext-searchbox.js",
    "vendor/ace-1.45.2/mode-redshift.js", "vendor/chart.js-4.6.4/chart.umd.min.js",
];
/// Only these files run, and nothing is sent elsewhere. The editor brings its own styles.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// All its links are relative, since API Gateway puts a stage's name before the paths.
pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = Router::new()
        .route("/console", get(async || file("index.html", PAGE)))
        .route("/console/", get(async || Redirect::to("../console")));
    FILES
        .iter()
        .fold(page, |all, &(name, text)| all.route(&format!("/console/{name}"), get(async move || file(name, text))))
}

fn file(name: &str, text: &'static str) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    // A library's path has its version.
    let life = if name.starts_with("vendor/") { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, life),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, text).into_response()
}
