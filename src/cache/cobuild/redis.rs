//! A blocking connection to Redis, for commands that may safely be sent twice.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::thread;
use std::time::Duration;

use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;

use crate::base::{Context, Environment, Result, bail};
use crate::workspace::RedisServer;

/// For each address that is tried, and for each read and write. A call as a whole can take several times as long.
const WAIT_TIME_MAX: Duration = Duration::from_secs(5);
const RECONNECT_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];

/// Replies hold a runner id or a cache id.
const REPLY_BYTES_MAX: usize = 64 * 1024;

pub struct RedisConnection {
    server: RedisServer,
    #[cfg_attr(
        not(feature = "redis-tls"),
        expect(dead_code, reason = "it names the certificates to trust")
    )]
    environment: Environment,
    connection: Option<Box<dyn Transport>>,
}

trait Transport: Read + Write {}

impl<T: Read + Write> Transport for T {}

impl RedisConnection {
    pub fn new(server: RedisServer, environment: Environment) -> Self {
        Self {
            server,
            environment,
            connection: None,
        }
    }

    /// Connects as needed, and gives the reply if it is a stored value.
    pub fn call(&mut self, words: &[&str]) -> Result<Option<String>> {
        match self
            .send_with_retries(words)
            .context(|| format!("cannot reach {}", self.server))?
        {
            OwnedFrame::Error(message) => {
                // An error may go on to quote the command, with its password.
                let before_quote = message.split(['\'', '`']).next().unwrap_or_default();
                bail!("{} answered {}", self.server, before_quote.trim_end())
            }
            OwnedFrame::BulkString(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            _ => Ok(None),
        }
    }

    fn send_with_retries(&mut self, words: &[&str]) -> io::Result<OwnedFrame> {
        for delay in RECONNECT_DELAYS {
            if let Ok(reply) = self.send(words) {
                return Ok(reply);
            }
            thread::sleep(delay);
        }
        self.send(words)
    }

    /// A connection that fails is dropped, so the next call makes a new one.
    fn send(&mut self, words: &[&str]) -> io::Result<OwnedFrame> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.connect()?;
                if let Some(error_reply) = self.sign_in(&mut connection)? {
                    return Ok(error_reply);
                }
                connection
            }
        };
        let reply = exchange(&mut connection, words)?;
        self.connection = Some(connection);
        Ok(reply)
    }

    fn connect(&self) -> io::Result<Box<dyn Transport>> {
        let socket = connect_to_any_address(&self.server)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(WAIT_TIME_MAX))?;
        socket.set_write_timeout(Some(WAIT_TIME_MAX))?;
        if self.server.is_secure {
            self.start_tls(socket)
        } else {
            Ok(Box::new(socket))
        }
    }

    #[cfg(feature = "redis-tls")]
    fn start_tls(&self, socket: TcpStream) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(super::tls::secure(
            socket,
            &self.server.host,
            &self.environment,
        )?))
    }

    #[cfg(not(feature = "redis-tls"))]
    fn start_tls(&self, _socket: TcpStream) -> io::Result<Box<dyn Transport>> {
        Err(ErrorKind::Unsupported.into())
    }

    /// Also names the connection and selects the database. Gives the first reply that is an error.
    fn sign_in(&self, connection: &mut impl Transport) -> io::Result<Option<OwnedFrame>> {
        let server = &self.server;
        let database = server.database.map(|number| number.to_string());
        let mut commands: Vec<Vec<&str>> = Vec::new();
        if let Some(username) = &server.username {
            commands.push(vec!["AUTH", username, server.password.as_deref().unwrap_or_default()]);
        } else if let Some(password) = &server.password {
            commands.push(vec!["AUTH", password]);
        }
        if let Some(name) = &server.client_name {
            commands.push(vec!["CLIENT", "SETNAME", name]);
        }
        if let Some(number) = &database {
            commands.push(vec!["SELECT", number]);
        }

        for words in commands {
            let reply = exchange(connection, &words)?;
            if matches!(reply, OwnedFrame::Error(_)) {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }
}

fn connect_to_any_address(server: &RedisServer) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("the host has no address");
    for address in (server.host.as_str(), server.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, WAIT_TIME_MAX) {
            Ok(socket) => return Ok(socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn exchange(connection: &mut impl Transport, words: &[&str]) -> io::Result<OwnedFrame> {
    // The crate's encoder counts digits with `log10`, for which every client would have to load libm.
    let strings: String = words
        .iter()
        .map(|word| format!("${}\r\n{word}\r\n", word.len()))
        .collect();
    connection.write_all(format!("*{}\r\n{strings}", words.len()).as_bytes())?;
    connection.flush()?;

    let not_redis = || io::Error::other("it does not answer like Redis");
    let mut reply = Vec::new();
    let mut piece = [0; 1024];
    while reply.len() < REPLY_BYTES_MAX {
        match connection.read(&mut piece) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(ErrorKind::TimedOut.into()),
            Err(error) => return Err(error),
            Ok(length) => reply.extend(&piece[..length]),
        }
        // No command of ours has a list for a reply, and the decoder recurses into lists without a limit.
        if reply.starts_with(b"*") {
            break;
        }
        if let Some((frame, _)) = decode(&reply).map_err(|_| not_redis())? {
            return Ok(frame);
        }
    }
    Err(not_redis())
}
