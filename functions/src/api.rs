//! The handler behind API Gateway.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use lambda_http::request::RequestContext;
use lambda_http::tower::ServiceExt;
use lambda_http::{Request, RequestExt};
use mayfly_api::{Access, Api, StateMachine, peer};
use mayfly_warehouse::execution::Settings;

use crate::sandbox::{Sandbox, setting};

pub async fn serve(sandbox: Sandbox) -> Result<(), lambda_runtime::Error> {
    let machine = StateMachine::new(setting("MAYFLY_STATE_MACHINE")?).await;
    let handover = Duration::from_millis(setting("MAYFLY_HANDOVER_MS")?);
    let api = Api {
        warehouse: sandbox.warehouse.clone(),
        settings: Settings { handover, ..sandbox.settings.clone() },
        access: Access::Token(setting("MAYFLY_TOKEN_HASH")?),
        scheduler: Arc::new(machine),
    };
    let timed = move |mut request: Request| {
        let invocation = sandbox.invocation(&request.lambda_context());
        request.extensions_mut().insert(invocation);
        if let Some(address) = source_of(&request) {
            request.extensions_mut().insert(peer(SocketAddr::new(address, 0)));
        }
        request
    };
    lambda_http::run(api.router().into_service().map_request(timed)).await
}

/// As the gateway saw it. It does not tell the port.
fn source_of(request: &Request) -> Option<IpAddr> {
    let Some(RequestContext::ApiGatewayV1(context)) = request.request_context_ref() else { return None };
    context.identity.source_ip.as_ref()?.parse().ok()
}
