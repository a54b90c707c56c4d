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
        let mut delays = RECONNECT_DELAYS.into_iter();
        let reply = loop {
            match (self.attempt(words), delays.next()) {
                (Err(_), Some(delay)) => thread::sleep(delay),
                (reply, _) => break reply.context(|| format!("cannot reach {}", self.server))?,
            }
        };
        match reply {
            // An error may go on to repeat the command, with its password.
            OwnedFrame::Error(message) => {
                bail!(
                    "{} answered {}",
                    self.server,
                    message.split(['\'', '`']).next().unwrap_or_default().trim_end()
                )
            }
            OwnedFrame::BulkString(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            _ => Ok(None),
        }
    }

    fn attempt(&mut self, words: &[&str]) -> io::Result<OwnedFrame> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.connect()?;
                if let Some(refusal) = self.greet(&mut connection)? {
                    return Ok(refusal);
                }
                connection
            }
        };
        let reply = exchange(&mut connection, words)?;
        self.connection = Some(connection);
        Ok(reply)
    }

    fn connect(&self) -> io::Result<Box<dyn Transport>> {
        let mut connected = Err(io::Error::other("the host has no address"));
        for address in (&*self.server.host, self.server.port).to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, WAIT_TIME_MAX));
        }
        let socket = connected?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(WAIT_TIME_MAX))?;
        socket.set_write_timeout(Some(WAIT_TIME_MAX))?;
        match self.server.is_secure {
            false => Ok(Box::new(socket)),
            #[cfg(feature = "redis-tls")]
            true => Ok(Box::new(super::tls::secure(
                socket,
                &self.server.host,
                &self.environment,
            )?)),
            #[cfg(not(feature = "redis-tls"))]
            true => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// Signs in and selects the database. Gives the first reply that is an error.
    fn greet(&self, connection: &mut impl Transport) -> io::Result<Option<OwnedFrame>> {
        let RedisServer {
            username,
            password,
            client_name,
            ..
        } = &self.server;
        let database = self.server.database.map(|number| number.to_string());
        let commands = [
            match (username, password) {
                (Some(username), password) => Some(vec!["AUTH", username, password.as_deref().unwrap_or_default()]),
                (None, password) => password.as_ref().map(|password| vec!["AUTH", password]),
            },
            client_name.as_ref().map(|name| vec!["CLIENT", "SETNAME", name]),
            database.as_ref().map(|number| vec!["SELECT", number]),
        ];
        for words in commands.into_iter().flatten() {
            if let refusal @ OwnedFrame::Error(_) = exchange(connection, &words)? {
                return Ok(Some(refusal));
            }
        }
        Ok(None)
    }
}

fn exchange(connection: &mut impl Transport, words: &[&str]) -> io::Result<OwnedFrame> {
    // The crate's encoder counts digits with `log10`, for which every client would have to load libm.
    let strings: String = words
        .iter()
        .map(|word| format!("${}\r\n{word}\r\n", word.len()))
        .collect();
    connection.write_all(format!("*{}\r\n{strings}", words.len()).as_bytes())?;
    connection.flush()?;

    let foreign = || io::Error::other("it does not answer like Redis");
    let (mut reply, mut piece) = (Vec::new(), [0; 1024]);
    while reply.len() < REPLY_BYTES_MAX {
        match connection.read(&mut piece) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(ErrorKind::TimedOut.into()),
            length => reply.extend(&piece[..length?]),
        }
        // No command of ours has a list for a reply, and the decoder recurses into lists without a limit.
        if reply.starts_with(b"*") {
            break;
        }
        if let Some((frame, _)) = decode(&reply).map_err(|_| foreign())? {
            return Ok(frame);
        }
    }
    Err(foreign())
}
