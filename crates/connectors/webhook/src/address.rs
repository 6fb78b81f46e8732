//! The address to listen at.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use skippr_error::Error;
use tokio::net::TcpSocket;

use crate::refusal::SERVER_NAME;

const PROBE_TIME: Duration = Duration::from_secs(2);

/// No name but `localhost` is taken, since what another resolves to may change.
pub fn parse(text: &str) -> Option<SocketAddr> {
    let address: SocketAddr = text.trim().replace("localhost:", "127.0.0.1:").parse().ok()?;
    (address.port() > 0).then_some(address)
}

/// The socket does not listen yet, so a check can bind one without drawing a sender to it.
pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The connections of a killed run would otherwise hold the port for a minute.
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

/// Tells a running sync from another program that has the port.
pub fn has_our_server(address: SocketAddr, refusal: &io::Error) -> bool {
    let ask = || {
        let mut stream = TcpStream::connect_timeout(&address, PROBE_TIME)?;
        stream.set_read_timeout(Some(PROBE_TIME))?;
        stream.write_all(b"OPTIONS * HTTP/1.0\r\n\r\n")?;
        let mut reply = [0; 512];
        let count = stream.read(&mut reply)?;
        io::Result::Ok(String::from_utf8_lossy(&reply[..count]).into_owned())
    };
    refusal.kind() == io::ErrorKind::AddrInUse
        && ask().is_ok_and(|reply| reply.contains(&format!("\r\nserver: {SERVER_NAME}\r\n")))
}

pub fn cannot_listen(address: SocketAddr, error: &io::Error) -> Error {
    let fix = match error.kind() {
        io::ErrorKind::AddrInUse => "stop what has that port, or set listen_address to a free one",
        _ => "set listen_address to an address of this machine, with a port from 1024 up",
    };
    Error::config(format!("cannot listen at {address}")).cause(error).fix(fix)
}
