//! TLS for `rediss://` addresses.

use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::ring;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use crate::base::Environment;

/// Trusts the system's authorities, and those that native Rush would be given in `NODE_EXTRA_CA_CERTS`.
pub fn secure(
    socket: TcpStream,
    host: &str,
    environment: &Environment,
) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
    let extra = load_certs_from_paths(environment.non_empty("NODE_EXTRA_CA_CERTS").map(Path::new), None);
    if let Some(error) = extra.errors.first() {
        return Err(io::Error::other(format!("NODE_EXTRA_CA_CERTS: {error}")));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load_native_certs().certs.into_iter().chain(extra.certs));

    #[allow(
        deprecated,
        reason = "ring lacks post-quantum algorithms, but is the lightest provider to build"
    )]
    let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let configuration = builder.with_root_certificates(roots).with_no_client_auth();

    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let connection = ClientConnection::new(Arc::new(configuration), name).map_err(io::Error::other)?;
    Ok(StreamOwned::new(connection, socket))
}
