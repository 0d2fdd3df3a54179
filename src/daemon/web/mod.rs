//! The dashboard's routes. Whoever mounts them decides who may use them.

use std::sync::Arc;

use axum::Router;

use crate::service::hub::Hub;

pub fn routes() -> Router<Arc<Hub>> {
    Router::new()
}
