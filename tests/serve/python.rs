//! The Python drivers, whose tests are in tests/clients.

use super::Server;

#[test]
fn psycopg_works() {
    Server::start().pytest("test_psycopg.py");
}

#[test]
fn psycopg2_works() {
    Server::start().pytest("test_psycopg2.py");
}

#[test]
fn redshift_connector_works() {
    Server::start().pytest("test_redshift_connector.py");
}

#[test]
fn boto3_works_with_the_data_api() {
    Server::start().pytest("test_data_api.py");
}
