//! Checks a server's certificate against a file of authorities.
//!
//! The driver takes this machine's authorities, or one certificate to pin. So a handshake of our own
//! verifies the certificate, and the driver then accepts no other.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConnection;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use skippr_connector::server_timeout;
use skippr_database::{SslMode, tls};
use tempfile::NamedTempFile;

const PRELOGIN: u8 = 0x12;
const HEADER_BYTES: usize = 8;
/// Two options, the version and "encrypt", each with its place and length; then their values.
const GREETING: [u8; 18] = [0, 0, 11, 0, 6, 1, 0, 17, 0, 1, 0xFF, 0, 0, 0, 0, 0, 0, 1];

/// A file with the server's certificate, if `authorities` has signed it for `host`, or holds it.
pub(crate) fn verified_certificate(
    host: &str,
    port: u16,
    authorities: &Path,
) -> io::Result<NamedTempFile> {
    let certificate =
        handshake(host, port, SslMode::VerifyFull, Some(authorities)).or_else(|refusal| {
            // A certificate that signs itself often calls itself an authority, which no server's may.
            let presented = handshake(host, port, SslMode::Require, None).ok();
            let mut listed =
                CertificateDer::pem_file_iter(authorities).into_iter().flatten().flatten();
            presented
                .filter(|certificate| {
                    refusal.to_string().contains("CaUsedAsEndEntity")
                        && listed.any(|listed| listed == *certificate)
                })
                .ok_or(refusal)
        })?;
    let mut file = NamedTempFile::new()?;
    file.write_all(&certificate).map(|()| file)
}

fn handshake(
    host: &str,
    port: u16,
    mode: SslMode,
    authorities: Option<&Path>,
) -> io::Result<CertificateDer<'static>> {
    let config = tls::client_config(mode, authorities).map_err(io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let mut tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    let mut socket = Err(io::ErrorKind::NotFound.into());
    for address in (host, port).to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, server_timeout()));
    }
    let mut socket = socket?;
    socket.set_read_timeout(Some(server_timeout()))?;
    send(&mut socket, &GREETING).and_then(|()| receive(&mut socket))?;
    while tls.is_handshaking() {
        let mut flight = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut flight)?;
        }
        if !flight.is_empty() {
            send(&mut socket, &flight)?;
        }
        let mut answer = io::Cursor::new(receive(&mut socket)?);
        while answer.position() < answer.get_ref().len() as u64 {
            tls.read_tls(&mut answer)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
    let presented = tls.peer_certificates().and_then(|chain| chain.first());
    presented
        .map(|certificate| certificate.clone().into_owned())
        .ok_or_else(|| io::Error::other("it has no certificate"))
}

fn send(socket: &mut TcpStream, body: &[u8]) -> io::Result<()> {
    let [high, low] = ((body.len() + HEADER_BYTES) as u16).to_be_bytes();
    socket.write_all(&[&[PRELOGIN, 1, high, low, 0, 0, 1, 0], body].concat())
}

fn receive(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER_BYTES];
    socket.read_exact(&mut header)?;
    let mut body = vec![
        0;
        usize::from(u16::from_be_bytes([header[2], header[3]]))
            .saturating_sub(HEADER_BYTES)
    ];
    socket.read_exact(&mut body).map(|()| body)
}
