//! Logs in as a replication client.
//!
//! The client library cannot ask for replication, which takes one more parameter in a connection's
//! first message. So we send that message ourselves, and lend the socket to the library for the
//! authentication that follows. Every method that it has, channel binding included, then works here.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::connection::Answer;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// `config` has one host. The inner error is the server's refusal.
pub(super) async fn log_in(
    config: &Config,
    tls: MakeRustlsConnect,
) -> io::Result<Answer<Box<dyn Socket>>> {
    let (mut socket, binding) = connect(config, tls).await?;
    let given = [
        ("user", config.get_user()),
        ("database", config.get_dbname()),
        ("options", config.get_options()),
        ("application_name", config.get_application_name()),
        ("client_encoding", Some("UTF8")),
        ("replication", Some("database")),
    ];
    let mut startup = BytesMut::new();
    let parameters = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
    frontend::startup_message(parameters, &mut startup)?;
    socket.write_all(&startup).await?;

    // With these settings the library takes the socket as it is.
    let mut config = config.clone();
    config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    let lent = Lent { socket: &mut *socket, binding: binding.into(), has_started: false };
    let answer = config.connect_raw(lent, AlreadySecured).await.map(drop);
    Ok(answer.map(|()| socket))
}

async fn connect(
    config: &Config,
    mut tls: MakeRustlsConnect,
) -> io::Result<(Box<dyn Socket>, Option<ChannelBinding>)> {
    let port = config.get_ports().first().copied().unwrap_or_default();
    let name = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name,
        Some(Host::Unix(folder)) => {
            let socket = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?;
            return Ok((Box::new(socket), None));
        }
        None => return Err(io::Error::other("there is no host")),
    };
    let mut socket = match config.get_hostaddrs().first() {
        Some(&address) => TcpStream::connect((address, port)).await?,
        None => TcpStream::connect((name.as_str(), port)).await?,
    };
    socket.set_nodelay(true)?;
    if config.get_ssl_mode() == SslMode::Disable {
        return Ok((Box::new(socket), None));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => {}
        _ if config.get_ssl_mode() == SslMode::Prefer => return Ok((Box::new(socket), None)),
        _ => return Err(io::Error::other("the server does not support TLS")),
    }
    let connector = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls, name);
    let secured = connector.map_err(io::Error::other)?.connect(socket).await?;
    let binding = secured.channel_binding();
    Ok((Box::new(secured), Some(binding)))
}

/// A socket that drops the library's own first message.
struct Lent<'a> {
    socket: &'a mut dyn Socket,
    binding: std::cell::Cell<Option<ChannelBinding>>,
    has_started: bool,
}

impl AsyncRead for Lent<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Lent<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match std::mem::replace(&mut self.has_started, true) {
            true => Pin::new(&mut *self.socket).poll_write(context, bytes),
            false => Poll::Ready(Ok(bytes.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Lent<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

struct AlreadySecured;

impl<'a> TlsConnect<Lent<'a>> for AlreadySecured {
    type Stream = Lent<'a>;
    type Error = io::Error;
    type Future = Ready<io::Result<Lent<'a>>>;

    fn connect(self, socket: Lent<'a>) -> Self::Future {
        ready(Ok(socket))
    }
}
